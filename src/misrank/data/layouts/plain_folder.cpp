#include <algorithm>

#include "misrank/base/error.h"
#include "misrank/data/dataset.h"
#include "misrank/io/image.h"

namespace misrank {
namespace {

bool matches_plain_directory(const DataSource& source) {
  if (!fs::is_directory(source.path)) return false;
  if (source.protocol) return true;
  // A folder per class has no image at its top, and may be too large to walk twice.
  const auto is_image = [](const fs::directory_entry& entry) { return has_image_extension(entry.path()); };
  if (std::ranges::none_of(fs::directory_iterator(source.path), is_image)) return false;
  const std::vector<fs::path> images = images_among(find_files(source.path));
  return !images.empty() && std::ranges::none_of(images, &fs::path::has_parent_path);
}

Dataset read_plain_directory(const DataSource& source) {
  Dataset dataset{.description = {}, .items = {}, .scanned = source.path, .kind = Dataset::Kind::copies};
  const std::vector<fs::path> files = find_files(source.path);
  for (const fs::path& file : images_among(files)) dataset.items.push_back({source.path / file});
  dataset.description =
      fmt::format("{} images, each a query for its own original{}", dataset.items.size(), describe_skipped(files));
  return dataset;
}

}  // namespace

Layout plain_folder_layout() {
  return {.name = "a plain folder",
          .looks_like = "a folder of images, with no folders of them inside it",
          .task = "copy_detection",
          .protocols = {"copy-detection"},
          .matches = matches_plain_directory,
          .read = read_plain_directory};
}

}  // namespace misrank
