#pragma once

// Short names that tell a report's runs, models and tasks apart.

#include <algorithm>

#include "misrank/report/outcomes.h"

namespace misrank {

/// A setting's value, for a reader.
std::string plain_value(const Document& value);

/// Settings that follow from others, as steps may from eps, come after them.
Outcome::Facets facets_of(const Document& settings, const Outcome& outcome);

std::string task_name(const Document& entry);

/// Fills in what each outcome has `varied`, and each standing's model and task.
void give_names(std::vector<Outcome>& outcomes);

/// The value for a key in a list of pairs, which is added if it is new.
template <typename Value>
Value& entry_for(std::vector<std::pair<std::string, Value>>& pairs, const std::string& key) {
  const auto found = std::ranges::find(pairs, key, &std::pair<std::string, Value>::first);
  return found != pairs.end() ? found->second : pairs.emplace_back(key, Value()).second;
}

}  // namespace misrank
