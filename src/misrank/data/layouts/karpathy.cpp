#include <fmt/format.h>

#include "misrank/base/error.h"
#include "misrank/data/captioned.h"

namespace misrank {
namespace {

bool matches_karpathy(const DataSource& source) {
  if (source.annotations == nullptr || !source.annotations->document.contains("images")) return false;
  const Json& images = source.annotations->document.at("images");
  return images.is_array() && !images.empty() && images[0].contains("sentences");
}

Dataset read_karpathy(const DataSource& source) {
  CaptionedImages images;
  size_t number = 0;
  for (const Json& entry : source.annotations->document.at("images")) {
    const std::string place = source.annotations->place(number++);
    std::string image = text_field(entry, "filename", place, "an image's name");
    if (entry.contains("filepath")) {
      image = fmt::format("{}/{}", text_field(entry, "filepath", place, "a folder"), image);
    }
    if (!entry.contains("sentences")) {
      throw InputError(R"({}: expected "sentences". Add them, or remove the entry.)", place);
    }
    Json captions = Json::array();
    for (const Json& sentence : entry.at("sentences")) {
      captions.push_back(text_field(sentence, "raw", place, "each sentence's text"));
    }
    images.add(image, captions, place, text_field(entry, split_fields, place, "train, val, test or restval"));
  }
  return std::move(images).finish(source);
}

}  // namespace

Layout karpathy_layout() {
  return {
      .name = "Karpathy's splits",
      .looks_like = "dataset_coco.json or dataset_flickr30k.json; --split test (default), val, train, restval or all",
      .task = caption_tasks_in_words,
      .takes_images = true,
      .takes_split = true,
      .matches = matches_karpathy,
      .read = read_karpathy};
}

}  // namespace misrank
