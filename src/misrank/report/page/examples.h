#pragma once

#include "misrank/report/page/explainer.h"

namespace misrank {

/// Up to `count` cards for one model on one task of a run. Without an `explainer` they have no Grad-CAM.
Document example_cards(const Outcome& run, const Standing& standing, size_t count, Explainer* explainer);

}  // namespace misrank
