#include <fmt/format.h>

#include <algorithm>

#include "misrank/data/captioned.h"

namespace misrank {
namespace {

/// Flickr8k keeps its splits in lists beside the captions. Those that the file covers only in part are not its own.
std::map<std::string, std::string> splits_beside(const Annotations& file) {
  std::set<std::string> names;
  for (size_t i = 0; i < file.size(); ++i) names.insert(image_name(file.entry(i).at("image")).stem());
  std::map<std::string, std::string> splits;
  for (const auto& [split, word] : {std::pair("test", "test"), {"val", "dev"}, {"train", "train"}}) {
    const fs::path list = file.file.parent_path() / fmt::format("Flickr_8k.{}Images.txt", word);
    if (!fs::exists(list)) continue;
    const std::set<std::string> listed = read_image_list(list);
    if (!std::ranges::includes(names, listed)) continue;
    for (const std::string& name : listed) splits[name] = split;
  }
  return splits;
}

Dataset read_flickr_tokens(const DataSource& source) {
  const Annotations& file = *source.annotations;
  std::map<std::string, std::string> splits = splits_beside(file);
  const bool whole = splits.empty() && !source.split;
  CaptionedImages images;
  std::string skipped;
  for (size_t i = 0; i < file.size(); ++i) {
    const Json entry = file.entry(i);
    const std::string image = entry.at("image");
    if (image.ends_with(".jpg.1")) {  // Flickr8k has captions for one such name, and no image
      skipped = fmt::format(". Left out {}, which is not an image's name", image);
    } else {
      images.add(image, entry.at("caption"), file.place(i), splits[image_name(image).stem()]);
    }
  }
  Dataset dataset = std::move(images).finish(source);
  dataset.description += (whole ? " (no list of test images goes with it, so it is used whole)" : "") + skipped;
  return dataset;
}

}  // namespace

Layout flickr_tokens_layout() {
  return {.name = "a Flickr token file",
          .looks_like =
              "lines of name.jpg#0, a tab and a caption; --split test, val or train from Flickr8k's lists beside it, "
              "all, or a file that lists images",
          .task = caption_tasks_in_words,
          .takes_images = true,
          .takes_split = true,
          .matches =
              [](const DataSource& source) {
                return source.annotations != nullptr && source.annotations->format == Annotations::Format::tokens;
              },
          .read = read_flickr_tokens};
}

}  // namespace misrank
