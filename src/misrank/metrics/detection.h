#pragma once

#include "misrank/metrics/ranks.h"

namespace misrank {

/// The lowest similarity that at most `rate` of the pairs of different gallery items exceed. `copies` gives the items
/// that are the same as one, itself included. A gallery of over 5792 is judged by evenly spaced items' pairs, about 33
/// million of them.
float match_threshold(const Gallery& gallery, const std::function<std::vector<int64_t>(int64_t)>& copies, double rate);

}  // namespace misrank
