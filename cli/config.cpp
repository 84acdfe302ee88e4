#include "config.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "misrank/base/error.h"
#include "misrank/base/settings.h"
#include "misrank/io/json.h"

namespace misrank::cli {
namespace {

/// Each option with its value, which is empty for a flag.
std::multimap<std::string, std::string> options_in(const std::vector<std::string>& words) {
  std::multimap<std::string, std::string> options;
  for (size_t i = 0; i < words.size(); ++i) {
    if (!words[i].starts_with("--")) continue;
    const std::string name = key_of(words[i]);
    options.emplace(name, name != words[i]       ? words[i].substr(name.size() + 1)
                          : i + 1 < words.size() ? words[i + 1]
                                                 : "");
  }
  return options;
}

/// A value, or each of a list, as it would be typed.
std::vector<std::string> spell(const Json& values, const std::string& place) {
  std::vector<std::string> texts;
  for (const Json& value : values.is_array() ? values : Json::array({values})) {
    if (value.is_structured()) throw InputError("{}: expected a text, a number, or a list of them.", place);
    texts.push_back(value.is_string() ? value.get<std::string>() : value.dump());
  }
  return texts;
}

std::vector<std::string> spell_settings(const Json& table, const std::string& place) {
  std::vector<std::string> assignments;
  for (const auto& entry : table.items()) {
    for (const std::string& value : spell(entry.value(), fmt::format("{}.{}", place, entry.key()))) {
      assignments.push_back(fmt::format("{}={}", entry.key(), value));
    }
  }
  return assignments;
}

}  // namespace

ConfiguredWords with_config(const std::vector<std::string>& words,
                            const std::function<bool(const std::string&)>& takes) {
  ConfiguredWords result{words, {}, {}};
  const auto typed = options_in(words);
  const auto config = typed.find("--config");
  if (config == typed.end() || config->second.empty() || !takes("--config")) return result;
  std::set<std::string> given;
  for (const auto& [name, value] : typed) given.insert(name == "--set" ? "--set " + key_of(value) : name);
  if (given.contains("--limit") || given.contains("--sample")) given.insert({"--limit", "--sample"});
  if (given.contains("--data")) given.insert({"--images", "--split", "--protocol"});

  std::set<std::string> seen;
  const Json file = read_toml(config->second);
  for (const auto& entry : file.items()) {
    const std::string place = fmt::format("{}: {}", config->second, entry.key());
    std::string name = "--" + entry.key();
    std::ranges::replace(name, '_', '-');
    if (!takes(name) || name == "--config" || name == "--help") {
      throw InputError(
          "{}: is not an option of this command. Use the names in `misrank {} --help`, and put an attack's own "
          "settings under [set].",
          place, words[0]);
    }
    const bool table = name == "--set" && entry.value().is_object();
    for (const std::string& value : table ? spell_settings(entry.value(), place) : spell(entry.value(), place)) {
      const std::string option = name == "--set" ? "--set " + key_of(value) : name;
      if (!seen.insert(option).second && !given.contains("--out")) result.swept.insert(option);
      if (given.contains(option)) continue;
      result.words.push_back(fmt::format("{}={}", name, value));
      if (given.contains("--attack")) result.optional.insert(option);
    }
  }
  return result;
}

}  // namespace misrank::cli
