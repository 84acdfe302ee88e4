#pragma once

#include "misrank/report/outcomes.h"
#include "misrank/runs/commands.h"

namespace misrank {

/// One HTML file, which has no script and fetches nothing.
std::string render_page(const std::vector<Outcome>& outcomes, const Options& options);

}  // namespace misrank
