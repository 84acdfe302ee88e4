#pragma once

#include <string>

#include "misrank/io/json.h"

namespace misrank {

/// An audit's documents, one for each budget, as plain-text tables.
std::string format_audit(const Document& budgets);

}  // namespace misrank
