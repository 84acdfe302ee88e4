#pragma once

#include <optional>
#include <string>

#include "misrank/attacks/caption.h"

namespace misrank {

/// Finds the words that budgets count.
Caption split_caption(const std::string& text);

/// The edits that turn `clean` into `attacked`, from left to right. Throws if words were added or dropped.
Edits edits_between(const Caption& clean, const std::string& attacked);

/// The edits that turn `clean` into a text that has since lost its capitals, or been through ALBEF's cleaning, as the
/// papers' tools write them. Nothing, if words were added or dropped as well.
std::optional<Edits> edits_from_cleaned(const Caption& clean, const std::string& attacked);

/// The fewest words replaced, added or dropped to turn one caption into the other.
int64_t words_changed(const std::string& clean, const std::string& attacked);

}  // namespace misrank
