#pragma once

#include <nlohmann/json.hpp>

#include "misrank/io/files.h"

namespace misrank {

/// For what others wrote, which may be large.
using Json = nlohmann::json;
/// For what we write: it keeps its keys in order.
using Document = nlohmann::ordered_json;

/// A syntax error is an InputError with the file and the place.
Json read_json(const fs::path& path);
/// `place` names the text in errors.
Json parse_json(std::string_view text, const std::string& place);
Document read_document(const fs::path& path);

/// Refuses JSON of over 100 levels, which would overflow the stack when it is copied or printed.
void check_nesting(std::string_view text, const std::string& place);

/// A TOML file's table, as JSON.
Json read_toml(const fs::path& path);

/// Indented, with a final newline.
std::string to_text(const Document& document);

}  // namespace misrank
