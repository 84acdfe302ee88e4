#include "misrank/data/sequence.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <map>
#include <set>

#include "misrank/base/error.h"
#include "misrank/base/progress.h"
#include "misrank/io/safetensors.h"
#include "misrank/text/unicode.h"

namespace misrank {
namespace {

std::string place_of(int64_t index) { return fmt::format("data[{}]", index); }

/// Contiguous uint8 [3, height, width].
at::Tensor to_levels(const at::Tensor& image, int64_t index) {
  at::Tensor pixels = image.dim() == 2 ? image.unsqueeze(0) : image;
  if (pixels.dim() != 3 || pixels.size(0) > 4 || pixels.numel() == 0) {
    throw InputError(
        "{}: the image has shape {}. Expected a tensor [channels, height, width], or an array [height, width, "
        "channels].",
        place_of(index), image.sizes().vec());
  }
  pixels = pixels.detach().cpu();
  if (pixels.scalar_type() != at::kByte) {
    if (!pixels.is_floating_point() || !pixels.ge(-1e-3).logical_and_(pixels.le(1.001)).all().item<bool>()) {
      throw InputError(
          "{}: the pixels are not uint8, or floats from 0 to 1. Move any normalisation from the data into the model.",
          place_of(index));
    }
    pixels = (pixels.to(at::kFloat) * 255).round_().to(at::kByte);
  }
  return (pixels.size(0) < 3 ? pixels.slice(0, 0, 1).expand({3, -1, -1}) : pixels.slice(0, 0, 3)).contiguous();
}

Item item_of(const Example& example, int64_t index, const std::function<Example(int64_t)>& element) {
  Item item{.image = place_of(index), .captions = example.captions, .label = example.label.value_or("")};
  if (const auto* path = std::get_if<std::string>(&example.image)) {
    item.image = *path;
    return item;
  }
  const at::Tensor pixels = to_levels(std::get<at::Tensor>(example.image), index);
  item.hash = hash_values(pixels);
  item.pixel_hash = hash_pixels(pixels);
  item.pixels = [element, index, hash = item.hash] {
    at::Tensor levels = to_levels(std::get<at::Tensor>(element(index).image), index);
    if (hash_values(levels) != hash) {
      throw InputError("{}: the image changed between two reads. Remove the data's random transforms.",
                       place_of(index));
    }
    return levels;
  };
  return item;
}

/// Labels repeat, and captions are phrases that mostly do not.
bool are_labels(const std::map<size_t, std::string>& texts) {
  std::set<std::string> different;
  size_t words = 0;
  for (const auto& [index, text] : texts) {
    different.insert(text);
    words += split_on_spaces(text).size();
  }
  const bool repeated = 2 * different.size() <= texts.size();
  if (repeated ? words > 3 * texts.size() : words < 2 * texts.size()) {
    throw InputError(
        R"(data: "{}" and its like could be captions or labels. Give each item as {{"image": ..., "caption": ...}} or {{"image": ..., "label": ...}}.)",
        texts.begin()->second);
  }
  return repeated;
}

/// Captioned data often comes as one row for each caption.
std::vector<Item> merge_repeats(const std::vector<Item>& items) {
  std::vector<Item> merged;
  std::map<std::string, size_t> seen;
  for (const Item& item : items) {
    const auto [known, added] = seen.try_emplace(item.pixels ? item.hash : item.source(), merged.size());
    if (added) {
      merged.push_back(item);
    } else {
      std::ranges::copy(item.captions, std::back_inserter(merged[known->second].captions));
    }
  }
  return merged;
}

}  // namespace

Dataset read_sequence(int64_t size, const std::function<Example(int64_t)>& element) {
  Dataset dataset;
  std::map<size_t, std::string> texts;
  Progress progress("Reading the data", static_cast<double>(size));
  for (int64_t index = 0; index < size; ++index) {
    progress.update(static_cast<double>(index));
    const Example example = element(index);
    if (example.text) texts[index] = *example.text;
    dataset.items.push_back(item_of(example, index, element));
  }
  const bool labels = !texts.empty() && are_labels(texts);
  for (const auto& [index, text] : texts) {
    if (labels) {
      dataset.items[index].label = text;
    } else {
      dataset.items[index].captions = {text};
    }
  }

  std::set<std::string> classes;
  for (int64_t index = 0; index < size; ++index) {
    const Item& item = dataset.items[index];
    if (dataset.has_captions() ? item.captions.empty() : item.label.empty()) {
      throw InputError("{}: has no {}. Give every item captions, or every item a label.", place_of(index),
                       dataset.has_captions() ? "captions" : "label");
    }
    for (const std::string& caption : item.captions) check_caption(caption, place_of(index));
    classes.insert(item.label);
  }
  const bool captioned = size > 0 && dataset.has_captions();
  if (captioned) dataset.items = merge_repeats(dataset.items);
  if ((captioned ? dataset.items.size() : classes.size()) < 2) {
    throw InputError("data: retrieval needs at least two different {}.", captioned ? "images" : "labels");
  }
  dataset.description =
      "a Python sequence: " + (captioned ? describe_captions(dataset) : describe_classes(dataset.items));
  return dataset;
}

}  // namespace misrank
