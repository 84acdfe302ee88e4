#pragma once

// An annotation file of any format, as JSON. A table, a token file or JSON Lines is a list with an object for each row.

#include <array>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "misrank/io/json.h"

namespace misrank {

// The names that a field goes by, the likeliest first.
using FieldNames = std::span<const std::string_view>;
constexpr auto image_fields = std::to_array<std::string_view>(
    {"image", "image_path", "image_name", "image_file", "file_name", "filename", "filepath", "file_path", "file",
     "path", "img", "flickr30k_id", "flickr30kid", "flikr30kid", "image_id"});
constexpr auto caption_fields = std::to_array<std::string_view>(
    {"caption", "captions", "comment", "text", "raw", "sentence", "sentences", "description", "title"});
constexpr auto hypothesis_fields = std::to_array<std::string_view>({"hypothesis", "sentence2", "sentence"});
constexpr auto label_fields = std::to_array<std::string_view>({"gold_label", "label"});
constexpr auto class_fields = std::to_array<std::string_view>(
    {"label", "class", "class_id", "class_name", "identity", "person_id", "pid", "category"});
constexpr auto split_fields = std::to_array<std::string_view>({"split"});

class Annotations {
 public:
  enum class Format : uint8_t { json, json_lines, table, tokens };

  explicit Annotations(fs::path path) : file(std::move(path)) {}

  fs::path file;
  Format format = Format::json;
  Json document = Json::array();  // of a JSON file that is not a list, and so has no entries

  /// `line` counts from 1, and means nothing for JSON.
  void add(const Json& entry, size_t line);
  size_t size() const { return packed_.size(); }
  Json entry(size_t number) const { return Json::from_msgpack(packed_[number]); }
  /// Names an entry in errors.
  std::string place(size_t entry) const;

  /// Whether any entry has such a field.
  bool has(FieldNames names) const;
  bool any_entry(const std::function<bool(const Json&)>& test) const;

 private:
  std::deque<std::string> packed_;  // as MessagePack, which takes a fifth of the memory
  std::deque<size_t> lines_;
  Json fields_ = Json::object();
};

/// Nothing for a folder without annotations.json, or for a file with an extension that is none of theirs.
std::optional<Annotations> read_annotations(const fs::path& path);

/// Such as caption_1 or caption2.
bool is_numbered_caption(const std::string& name);

/// The entry's field with the first of those names, in any case. Null if it has none, or is not an object.
const Json* find_field(const Json& entry, FieldNames names);
/// That field as text, where a number counts too. `what` says what was expected, for errors.
std::string text_field(const Json& entry, FieldNames names, const std::string& place, std::string_view what);
inline std::string text_field(const Json& entry, std::string_view name, const std::string& place,
                              std::string_view what) {
  return text_field(entry, {&name, 1}, place, what);
}

}  // namespace misrank
