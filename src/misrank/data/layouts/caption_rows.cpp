// An image and its captions in each entry: ALBEF's JSON, JSON Lines, and tables.

#include <fmt/format.h>

#include "misrank/base/error.h"
#include "misrank/data/captioned.h"

namespace misrank {
namespace {

using Format = Annotations::Format;

constexpr std::string_view example = R"({"image": "images/1.jpg", "caption": ["A dog runs."]})";

/// A table's cell may hold a whole list.
Json cell_captions(const std::string& cell, const std::string& place) {
  if (cell.starts_with("['") && cell.ends_with("]")) {
    throw InputError("{}: the captions are a Python list. Write the list as JSON, or give each caption a row.", place);
  }
  return cell.starts_with("[\"") && cell.ends_with("]") ? parse_json(cell, place) : Json(cell);
}

Dataset read_caption_rows(const DataSource& source) {
  const Annotations& annotations = *source.annotations;
  if (!annotations.document.is_array()) {
    throw InputError("{}: expected a list of entries such as {}, or Karpathy's or COCO's layout. Convert it to one.",
                     annotations.file.string(), example);
  }
  // A list in JSON is used whole unless a split is asked for, as ALBEF uses it.
  const bool splits = annotations.format != Format::json || source.split;
  CaptionedImages images;
  for (size_t i = 0; i < annotations.size(); ++i) {
    const Json entry = annotations.entry(i);
    const std::string place = annotations.place(i);
    const std::string image = text_field(entry, image_fields, place, "an image's path");
    const std::string split = splits && find_field(entry, split_fields) != nullptr
                                  ? text_field(entry, split_fields, place, "a split's name")
                                  : "";
    const Json* captions = find_field(entry, caption_fields);
    Json numbered = Json::array();
    for (const auto& field : entry.items()) {
      if (is_numbered_caption(field.key()) && field.value().is_string() &&
          !field.value().get_ref<const std::string&>().empty())
        numbered.push_back(field.value());
    }
    if (captions == nullptr && numbered.empty()) {
      throw InputError(R"({}: expected a "caption", as in {}.)", place, example);
    }
    // Beside numbered captions, a title or a description is something else.
    const bool plain = find_field(entry, std::span(caption_fields).first(2)) != nullptr;
    if (captions != nullptr && (plain || numbered.empty())) {
      if (annotations.format == Format::table) {
        images.add(image, cell_captions(*captions, place), place, split);
      } else {
        images.add(image, *captions, place, split);
      }
    }
    if (!numbered.empty() && (!plain || annotations.format == Format::table)) images.add(image, numbered, place, split);
  }
  Dataset dataset = std::move(images).finish(source);
  const Json first = annotations.size() == 0 ? Json() : annotations.entry(0);
  if (const Json* label = find_field(first, class_fields); label != nullptr && !label->is_null()) {
    dataset.description += ". Its labels are not used; --protocol classes searches by them";
  }
  return dataset;
}

}  // namespace

Layout albef_layout() {
  return {.name = "ALBEF-style JSON",
          .looks_like = fmt::format("a list of {}, or a folder with one as annotations.json", example),
          .task = caption_tasks_in_words,
          .takes_images = true,
          .takes_split = true,
          .matches =
              [](const DataSource& source) {
                return source.annotations != nullptr && source.annotations->format == Format::json;
              },
          .read = read_caption_rows};
}

Layout caption_table_layout() {
  return {
      .name = "a table of captions",
      .looks_like = "CSV, TSV or JSON Lines with a column for the image, one or more for captions, and perhaps a split",
      .task = caption_tasks_in_words,
      .takes_images = true,
      .takes_split = true,
      .matches = [](const DataSource& source) { return source.annotations != nullptr; },
      .read = read_caption_rows};
}

}  // namespace misrank
