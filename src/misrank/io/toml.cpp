#include <fmt/format.h>
#include <toml++/toml.h>

#include <sstream>

#include "misrank/base/error.h"
#include "misrank/io/json.h"

namespace misrank {

Json read_toml(const fs::path& path) {
  if (std::error_code missing; fs::is_regular_file(path, missing) && fs::file_size(path) > 1'000'000) {
    throw InputError("{}: is over the limit of 1 MB for a TOML file. Name another.", path.string());
  }
  const std::string text = read_file(path);
  int dots = 0;  // the parser limits brackets, but not the levels of a dotted key
  for (const char letter : text) {
    dots = letter == '.' ? dots + 1 : letter == '\n' || letter == ',' ? 0 : dots;
    if (dots > 100) throw InputError("{}: is nested past the limit of 100 levels. Flatten it.", path.string());
  }
  try {
    std::ostringstream json;
    json << toml::json_formatter(toml::parse(text));
    return parse_json(json.str(), path);
  } catch (const toml::parse_error& error) {
    throw InputError(
        R"({}, line {}: is not valid TOML ({}). Write key = value, with text in quotes, as in eps = "8/255".)",
        path.string(), error.source().begin.line, error.description());
  }
}

}  // namespace misrank
