#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace misrank {

using SettingValue = std::variant<int64_t, double, std::string>;

/// What must be under attack for a setting to have any effect.
enum class Concern : uint8_t { either, images, captions };

/// One setting of an attack, declared once for `--set`, `list` and run.json. Its default gives its type.
struct Setting {
  std::string name;
  SettingValue default_value;
  std::string help;
  Concern concern = Concern::either;
  double low = 0;
  double high = 1e6;
  std::vector<std::string> choices = {};  // for a text setting
};

/// Every declared setting with its value.
class Settings {
 public:
  Settings() = default;
  /// Applies `key=value` assignments to the defaults. `owner` names the attack in errors.
  Settings(const std::vector<Setting>& declared, const std::vector<std::string>& assignments, std::string_view owner);

  int64_t count(const std::string& name) const { return std::get<int64_t>(values_.at(name)); }
  double number(const std::string& name) const { return std::get<double>(values_.at(name)); }
  const std::string& choice(const std::string& name) const { return std::get<std::string>(values_.at(name)); }
  const std::map<std::string, SettingValue>& values() const { return values_; }
  bool was_assigned(const std::string& name) const { return assigned_.contains(name); }

 private:
  std::map<std::string, SettingValue> values_;
  std::set<std::string> assigned_;
};

/// What comes before the = of "key=value".
inline std::string key_of(const std::string& assignment) { return assignment.substr(0, assignment.find('=')); }

std::string to_string(const SettingValue& value);

/// The finite number that the whole of `text` spells, if any.
std::optional<double> parse_number(std::string_view text);

}  // namespace misrank
