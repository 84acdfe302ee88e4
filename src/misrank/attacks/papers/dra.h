#pragma once

#include <array>

#include "misrank/attacks/attack.h"

namespace misrank {

/// Hundredths of the current, the clean and the previous image, each at least one. If `clean_first`, the clean image
/// weighs most and the current one least.
std::array<int64_t, 3> draw_triangle_point(Random& random, bool clean_first);

/// Gives a row for each surrogate, among their joined columns: the unit direction that a seeded share of the corpus's
/// captions have most in common.
Preparation leading_directions(const Context& context, double share);

}  // namespace misrank
