#pragma once

// Signs that a model's scores are high because the attacks failed, and not because it is robust.

#include "misrank/runs/audit/subject.h"

namespace misrank {

std::vector<Finding> find_false_robustness(const Subject& subject, const std::vector<int64_t>& levels);

}  // namespace misrank
