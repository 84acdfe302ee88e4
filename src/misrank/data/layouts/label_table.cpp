// An image and its class in each row, and perhaps its role, its camera and its split.

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "misrank/base/error.h"
#include "misrank/data/captioned.h"
#include "misrank/text/unicode.h"

namespace misrank {
namespace {

constexpr auto role_fields = std::to_array<std::string_view>({"role"});
constexpr auto camera_fields = std::to_array<std::string_view>({"camera", "camera_id", "cam", "cam_id", "camid"});

bool is_blank(const Json* field) {
  return field == nullptr || field->empty() || (field->is_string() && field->get_ref<const std::string&>().empty());
}

/// Empty for a field that is absent or blank.
std::string word_in(const Json& entry, FieldNames names, const std::string& place) {
  return is_blank(find_field(entry, names)) ? "" : loosely_spelled(text_field(entry, names, place, "a word"));
}

/// A spreadsheet or pandas may write the number 3 as 3.0.
std::string plain_name(std::string_view text) {
  const bool whole =
      text.size() > 2 && text.ends_with(".0") && text.find_first_not_of("-0123456789") == text.size() - 2;
  return composed(trimmed(whole ? text.substr(0, text.size() - 2) : text));
}

struct Row {
  Item item;
  std::string split;
};

Row read_entry(const Json& entry, const std::string& place, bool has_cameras, bool has_roles) {
  static const std::map<std::string, Role> roles{{"query", Role::query},     {"probe", Role::query},
                                                 {"gallery", Role::gallery}, {"database", Role::gallery},
                                                 {"both", Role::both},       {"junk", Role::junk}};
  Row row{{image_name(text_field(entry, image_fields, place, "an image's path"))}, word_in(entry, split_fields, place)};
  std::string role = word_in(entry, role_fields, place);
  // Either column may say "query" or "train".
  if (roles.contains(row.split)) {
    if (role.empty()) role = row.split;
    row.split = "test";
  }
  if (role == "train") row.split = std::exchange(role, "both");
  if (role.empty() && (!has_roles || (!row.split.empty() && row.split != "test"))) role = "both";
  if (!roles.contains(role)) {
    throw InputError(R"({}: the role is "{}". Write query, gallery, both, junk or train.)", place, role);
  }
  if (row.split.empty()) row.split = "test";
  row.item.role = roles.at(role);
  if (row.item.role != Role::junk) row.item.label = plain_name(text_field(entry, class_fields, place, "a label"));
  if (has_cameras) row.item.camera = plain_name(text_field(entry, camera_fields, place, "a camera"));
  if (has_cameras && row.item.label == "-1" && row.item.role != Role::query) {
    row.item.role = Role::junk;  // as in Market-1501
  }
  return row;
}

/// An image may be a query once, and in the gallery once. `entries` has each item's.
void refuse_repeats(const std::vector<Item>& items, const std::vector<size_t>& entries, const Annotations& file) {
  std::unordered_set<std::string_view> queries;
  std::unordered_set<std::string_view> gallery;
  for (size_t i = 0; i < items.size(); ++i) {
    const Item& item = items[i];
    if ((item.is_query() && !queries.insert(item.image).second) ||
        (item.role != Role::query && !gallery.insert(item.image).second)) {
      throw InputError("{}: {} is listed twice. Keep one row.", file.place(entries[i]), item.image);
    }
  }
}

/// As spreadsheets, pandas, R and databases write one.
bool marks_missing_value(const std::string& name) {
  static const std::set<std::string_view> marks{"NaN",    "nan",     "NAN",     "NA",   "N/A",  "n/a",
                                                "<NA>",   "None",    "NULL",    "null", "#N/A", "#REF!",
                                                "#NAME?", "#VALUE!", "#DIV/0!", "#NUM!"};
  return marks.contains(name);
}

/// Neither "NaN", nor "Wren" beside "wren", is sure to be a class or a camera of its own. "A" beside "a" is an
/// alphabet's.
void refuse_doubtful_names(const std::vector<Item>& items, const std::vector<size_t>& entries,
                           const Annotations& file) {
  for (const auto field : {&Item::label, &Item::camera}) {
    std::unordered_map<std::string, size_t> first;
    for (size_t i = 0; i < items.size(); ++i) {
      const std::string& name = items[i].*field;
      if (name.empty()) continue;
      if (marks_missing_value(name)) {
        throw InputError(R"({}: "{}" marks a missing value. Fill it in, rename it, or remove the entry.)",
                         file.place(entries[i]), name);
      }
      const size_t earlier = first.try_emplace(loosely_spelled(name), i).first->second;
      const std::string& other = items[earlier].*field;
      if (other == name || (characters_of(name).size() == 1 && to_lower(name) == to_lower(other))) continue;
      throw InputError(R"({}: "{}" is almost "{}" ({}). Spell them alike, or rename one if they differ.)",
                       file.place(entries[i]), name, other, file.place(entries[earlier]));
    }
  }
}

Dataset read_label_table(const DataSource& source) {
  const Annotations& file = *source.annotations;
  const auto any_has = [&](FieldNames names) {
    return file.has(names) &&
           file.any_entry([&](const Json& entry) { return !word_in(entry, names, file.file.string()).empty(); });
  };
  const bool has_cameras = any_has(camera_fields);
  const bool has_roles = any_has(role_fields);
  Dataset dataset;
  dataset.items.reserve(file.size());
  std::map<std::string, std::vector<size_t>> splits;  // with their entries
  for (size_t i = 0; i < file.size(); ++i) {
    Row row = read_entry(file.entry(i), file.place(i), has_cameras, has_roles);
    splits[row.split].push_back(i);
    dataset.items.push_back(std::move(row.item));
  }

  const std::string split = source.split          ? loosely_spelled(*source.split)
                            : splits.size() == 1  ? "all"
                            : source.for_training ? "train"
                                                  : "test";
  if (split != "all" && !splits.contains(split)) {
    throw InputError("{}: has no {} split. Use --split with all or one of {}.", file.file.string(), split,
                     fmt::join(std::views::keys(splits), ", "));
  }
  std::vector<size_t> entries(dataset.items.size());
  std::iota(entries.begin(), entries.end(), 0);
  if (split != "all") entries = splits.at(split);
  for (size_t i = 0; i < entries.size(); ++i) std::swap(dataset.items[i], dataset.items[entries[i]]);
  dataset.items.resize(entries.size());
  refuse_repeats(dataset.items, entries, file);
  if (!source.of_saved_run) refuse_doubtful_names(dataset.items, entries, file);
  if (source.protocol && std::ranges::contains(dataset.items, Role::query, &Item::role)) {
    throw IdleOption("--protocol", "the table's roles say which images are queries");
  }
  dataset.description = describe_classes(dataset.items) + (split == "all" ? "" : fmt::format(" (split: {})", split));
  dataset.description += place_images(dataset.items, source);
  return dataset;
}

/// Rows that have captions too are captioned data, unless a role, a camera or the protocol says otherwise.
bool matches_label_table(const DataSource& source) {
  if (source.annotations == nullptr) return false;
  const auto has_caption = [](const Json& entry) {
    return !is_blank(find_field(entry, caption_fields)) ||
           (entry.is_object() && std::ranges::any_of(entry.get_ref<const Json::object_t&>(), [](const auto& field) {
              return is_numbered_caption(field.first);
            }));
  };
  const Annotations& file = *source.annotations;
  return file.has(class_fields) &&
         (source.protocol || file.has(role_fields) || file.has(camera_fields) || !file.any_entry(has_caption));
}

}  // namespace

Layout label_table_layout() {
  return {
      .name = "a table of labels",
      .looks_like = "CSV, TSV, JSON or JSON Lines with the columns image and label, and perhaps role, camera and split",
      .task = "image_to_image",
      .protocols = {"classes"},
      .takes_images = true,
      .takes_split = true,
      .matches = matches_label_table,
      .read = read_label_table};
}

}  // namespace misrank
