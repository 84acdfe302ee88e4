#include <fmt/format.h>

#include "misrank/base/error.h"
#include "misrank/data/captioned.h"

namespace misrank {
namespace {

bool matches_coco(const DataSource& source) {
  return source.annotations != nullptr && source.annotations->document.contains("images") &&
         source.annotations->document.contains("annotations");
}

Dataset read_coco(const DataSource& source) {
  const Annotations& file = *source.annotations;
  const auto place = [&](const char* list, size_t number) {
    return fmt::format("{}, entry {} of {}", file.file.string(), number, list);
  };

  struct Image {
    std::string name;
    std::string place;
    Json captions = Json::array();
  };
  std::vector<Image> listed;
  std::map<std::string, size_t> by_id;
  for (const Json& entry : file.document.at("images")) {
    const std::string here = place("images", listed.size() + 1);
    if (!by_id.try_emplace(text_field(entry, "id", here, "a number"), listed.size()).second) {
      throw InputError("{}: has the id of an earlier image. Give each its own.", here);
    }
    listed.push_back({text_field(entry, "file_name", here, "an image's name"), here});
  }
  size_t number = 0;
  for (const Json& entry : file.document.at("annotations")) {
    const std::string here = place("annotations", ++number);
    const std::string id = text_field(entry, "image_id", here, "an image's number");
    if (!by_id.contains(id)) {
      throw InputError("{}: is for image {}, which is not listed. List it, or remove the entry.", here, id);
    }
    if (!entry.contains("caption")) {
      throw InputError(R"({}: has no "caption". Use COCO's captions file, not its instances.)", here);
    }
    const std::string caption = text_field(entry, "caption", here, "a text");
    check_caption(caption, here);
    listed[by_id.at(id)].captions.push_back(caption);
  }

  CaptionedImages images;
  int64_t left_out = 0;
  for (const Image& image : listed) {
    if (image.captions.empty()) {
      ++left_out;
    } else {
      images.add(image.name, image.captions, image.place);
    }
  }
  // annotations/captions_val2017.json goes with val2017/.
  const std::string stem = file.file.stem();
  Dataset dataset = std::move(images).finish(source, fs::path("..") / stem.substr(stem.find('_') + 1));
  if (left_out > 0) dataset.description += fmt::format(". Left out {} image(s) with no caption", left_out);
  return dataset;
}

}  // namespace

Layout coco_layout() {
  return {.name = "COCO captions",
          .looks_like = "captions_val2017.json and its like; --split may name a file that lists images",
          .task = caption_tasks_in_words,
          .takes_images = true,
          .takes_split = true,
          .matches = matches_coco,
          .read = read_coco};
}

}  // namespace misrank
