#include "misrank/load/config.h"

#include <cmath>

#include <fmt/ranges.h>

#include <algorithm>

namespace misrank {

Config::Config(const fs::path& path) : Config(path, std::make_shared<const Json>(read_json(path))) {
  if (!object_->is_object()) throw InputError("{}: expected a JSON object. Save the model again.", path.string());
}

Config Config::section(const std::string& key) const {
  if (!has(key)) return {path_, Config().object_};
  if (!has_section(key)) throw invalid(key, "an object");
  return {path_, {object_, &object_->at(key)}};
}

int64_t Config::size(const std::string& key, int64_t fallback, int64_t most) const {
  const int64_t value = get(key, fallback);
  if (has(key) && object_->at(key) != value) throw invalid(key, "a whole number");
  if (value < 1 || value > most) throw invalid(key, fmt::format("a whole number from 1 to {}", most));
  return value;
}

std::string Config::choice(const std::string& key, const std::string& fallback,
                           const std::vector<std::string>& choices) const {
  std::string value = text(key, fallback);
  if (!std::ranges::contains(choices, value)) throw invalid(key, fmt::format("one of {}", fmt::join(choices, ", ")));
  return value;
}

InputError Config::invalid(const std::string& key, const std::string& expected) const {
  std::string found = "missing";
  if (has(key)) {
    const Json& value = object_->at(key);
    found = value.is_structured() ? fmt::format("an {}", value.type_name()) : value.dump().substr(0, 80);
  }
  return InputError("{}: {} is {}, but misrank expects {}. `misrank list models` shows what it can load.",
                    path_.string(), key, found, expected);
}

std::vector<std::string> Config::unread() const {
  std::vector<std::string> keys;
  for (const auto& entry : object_->items()) {
    if (!asked_->contains(entry.key())) keys.push_back(entry.key());
  }
  return keys;
}

void Config::require_whole(const std::string& key) const {
  if (!has(key)) return;
  for (const Json& value : object_->at(key)) {  // itself, or a list's values
    const double number = value.is_number() ? value.get<double>() : 0;
    if (number != std::trunc(number) || std::abs(number) > 1e18) throw invalid(key, "a whole number");
  }
}

}  // namespace misrank
