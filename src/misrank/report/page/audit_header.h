#pragma once

#include "misrank/report/outcomes.h"

namespace misrank {

/// For each audit among the outcomes, what the first screen says of it. The template has the keys.
Document describe_audit_headers(const std::vector<Outcome>& outcomes);

}  // namespace misrank
