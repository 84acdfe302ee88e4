#include "misrank/base/settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "misrank/base/error.h"

namespace misrank {
namespace {

SettingValue parse_value(const Setting& setting, const std::string& text) {
  if (std::holds_alternative<std::string>(setting.default_value)) {
    if (!std::ranges::contains(setting.choices, text)) {
      throw InputError("--set {}={}: expected one of {}.", setting.name, text, fmt::join(setting.choices, ", "));
    }
    return text;
  }
  const bool whole = std::holds_alternative<int64_t>(setting.default_value);
  const auto number = parse_number(text);
  if (!number || *number < setting.low || *number > setting.high || (whole && *number != std::floor(*number))) {
    throw InputError("--set {}={}: expected a {} from {} to {}.", setting.name, text, whole ? "whole number" : "number",
                     setting.low, setting.high);
  }
  return whole ? SettingValue(static_cast<int64_t>(*number)) : SettingValue(*number);
}

}  // namespace

Settings::Settings(const std::vector<Setting>& declared, const std::vector<std::string>& assignments,
                   std::string_view owner) {
  std::vector<std::string> names;
  for (const Setting& setting : declared) {
    values_[setting.name] = setting.default_value;
    names.push_back(setting.name);
  }
  for (const std::string& assignment : assignments) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) throw InputError("--set {}: expected key=value.", assignment);
    const std::string name = assignment.substr(0, equals);
    const auto setting = std::ranges::find(declared, name, &Setting::name);
    if (setting == declared.end()) {
      throw IdleOption("--set " + name,
                       names.empty() ? fmt::format("{} has no settings", owner)
                                     : fmt::format("{} has no such setting, only {}", owner, fmt::join(names, ", ")));
    }
    if (!assigned_.insert(name).second) throw InputError("--set {} is given twice. Keep one.", name);
    values_[name] = parse_value(*setting, assignment.substr(equals + 1));
  }
}

std::string to_string(const SettingValue& value) {
  return std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
}

std::optional<double> parse_number(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || !std::isfinite(number)) return std::nullopt;
  return number;
}

}  // namespace misrank
