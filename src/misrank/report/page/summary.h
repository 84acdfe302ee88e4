#pragma once

#include "misrank/report/outcomes.h"

namespace misrank {

/// The first screen: a `title`, a `sentence` for runs, the `audits`, the `data`, a `chart` as SVG, and any `findings`.
Document summarize_outcomes(const std::vector<Outcome>& outcomes);

}  // namespace misrank
