#include <fmt/format.h>

#include <algorithm>

#include "misrank/base/error.h"
#include "misrank/data/captioned.h"
#include "misrank/io/image.h"
#include "misrank/text/unicode.h"

namespace misrank {
namespace {

bool matches_snli_ve(const DataSource& source) {
  if (source.annotations == nullptr) return false;
  const Annotations& file = *source.annotations;
  return file.has(hypothesis_fields) && file.any_entry([](const Json& entry) {
    return !entry.contains("caption") && find_field(entry, hypothesis_fields) != nullptr &&
           find_field(entry, label_fields) != nullptr;
  });
}

Dataset read_snli_ve(const DataSource& source) {
  const Annotations& file = *source.annotations;
  Dataset dataset{.description = {}, .items = {}, .kind = Dataset::Kind::entailment};
  std::set<fs::path> photos;
  for (size_t i = 0; i < file.size(); ++i) {
    const Json entry = file.entry(i);
    const std::string place = file.place(i);
    const std::string label = to_lower(trimmed(text_field(entry, label_fields, place, "a label")));
    if (label == "-") continue;  // its annotators did not agree
    if (!std::ranges::contains(entailment_labels, label)) {
      throw InputError(
          "{}: the label is {}. Write entailment, neutral or contradiction; libraries number them in opposite orders.",
          place, label);
    }
    const std::string hypothesis = text_field(entry, hypothesis_fields, place, "a hypothesis");
    check_caption(hypothesis, place);
    fs::path image = image_name(text_field(entry, image_fields, place, "an image's path or Flickr30K id"));
    if (!has_image_extension(image)) image += ".jpg";
    photos.insert(image);
    dataset.items.push_back({image, {hypothesis}, label});
  }
  dataset.description =
      fmt::format("{} pairs on {} photos, {} of them entailed{}", dataset.items.size(), photos.size(),
                  std::ranges::count(dataset.items, "entailment", &Item::label), place_images(dataset.items, source));
  if (const size_t left_out = file.size() - dataset.items.size(); left_out > 0) {
    dataset.description += fmt::format(". Left out {} with no label", left_out);
  }
  return dataset;
}

}  // namespace

Layout snli_ve_layout() {
  return {.name = "SNLI-VE",
          .looks_like =
              "JSON, JSON Lines or a table with an image or Flickr30K id, a hypothesis (or sentence2, or sentence) and "
              "a label",
          .task = "entailment",
          .takes_images = true,
          .matches = matches_snli_ve,
          .read = read_snli_ve};
}

}  // namespace misrank
