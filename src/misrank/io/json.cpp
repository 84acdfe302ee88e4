#include "misrank/io/json.h"

#include "misrank/base/error.h"

namespace misrank {
namespace {

template <typename Kind>
Kind parse(std::string_view text, const std::string& place) {
  check_nesting(text, place);
  try {
    return Kind::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    throw InputError("{}: is not valid JSON ({}). Repair it, and save it as UTF-8.", place,
                     reason.substr(reason.find("] ") + 2, 240));
  }
}

}  // namespace

void check_nesting(std::string_view text, const std::string& place) {
  int64_t depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '"') quoted = !quoted;
    if (quoted) {
      i += letter == '\\' ? 1 : 0;
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if ((letter == '[' || letter == '{') && ++depth > 100) {
      throw InputError("{}: is nested past the limit of 100 levels, at byte {}. Flatten it.", place, i + 1);
    }
  }
}

Json read_json(const fs::path& path) { return parse<Json>(read_file(path), path); }

Json parse_json(std::string_view text, const std::string& place) { return parse<Json>(text, place); }

Document read_document(const fs::path& path) { return parse<Document>(read_file(path), path); }

std::string to_text(const Document& document) {
  return document.dump(1, ' ', false, Document::error_handler_t::replace) + "\n";
}

}  // namespace misrank
