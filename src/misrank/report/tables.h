#pragma once

#include <string>

#include "misrank/io/json.h"

namespace misrank {

/// A results document, or a sweep's or an audit's list of them, as plain-text tables.
std::string format_results(const Document& results);

/// A finished training's record, in a sentence.
std::string format_training(const Document& record, const std::string& folder);

}  // namespace misrank
