#pragma once

#include "misrank/load/weights.h"

namespace misrank {

/// BERT's names, for a tower whose own start with `scope` and whose stored ones with `stored`.
WeightNames::Replacements bert_names(const std::string& scope, const std::string& stored);

}  // namespace misrank
