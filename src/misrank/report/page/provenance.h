#pragma once

#include "misrank/report/outcomes.h"

namespace misrank {

/// For each folder, all that is needed to repeat it: its `command`, and `facts` such as settings, versions and hashes.
Document describe_provenance(const std::vector<Outcome>& outcomes);

}  // namespace misrank
