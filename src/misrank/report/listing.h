#pragma once

#include <string>

namespace misrank {

/// What `misrank list` prints for attacks, models, datasets, defences or recipes.
std::string format_listing(const std::string& topic);

}  // namespace misrank
