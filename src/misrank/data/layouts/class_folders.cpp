#include <algorithm>
#include <set>

#include "misrank/base/error.h"
#include "misrank/data/dataset.h"
#include "misrank/text/unicode.h"

namespace misrank {
namespace {

/// Splits and protocols also come as folders, and reading them as classes would give a meaningless score.
void refuse_splits(const std::set<std::string>& classes, const fs::path& root) {
  const std::set<std::string> splits{"train",
                                     "training",
                                     "test",
                                     "testing",
                                     "val",
                                     "valid",
                                     "validation",
                                     "query",
                                     "queries",
                                     "gallery",
                                     "bounding_box_train",
                                     "bounding_box_test"};
  std::vector<std::string> found;
  std::ranges::copy_if(classes, std::back_inserter(found),
                       [&](const auto& name) { return splits.contains(to_lower(name)); });
  if (found.size() >= 2) {
    throw InputError(
        "{}: {} and {} look like splits, not classes. Give --data a folder that holds one folder per class.",
        root.string(), found[0], found[1]);
  }
}

Dataset read_class_directories(const DataSource& source) {
  Dataset dataset{.description = {}, .items = {}, .scanned = source.path};
  std::set<std::string> classes;
  const std::vector<fs::path> files = find_files(source.path);
  bool nested = false;
  for (const fs::path& file : images_among(files)) {
    if (!file.has_parent_path()) {
      throw InputError(
          "{}: is in no class folder. Put each image in a folder named for its class, or use --protocol "
          "copy-detection.",
          (source.path / file).string());
    }
    dataset.items.push_back({.image = source.path / file, .label = *file.begin()});
    classes.insert(*file.begin());
    nested |= file.parent_path().has_parent_path();
  }
  if (classes.size() < 2) {
    throw InputError(
        "{}: has {} folder(s) of images. Give --data a folder with one folder per class, at least two, or use "
        "--protocol copy-detection{}.",
        source.path.string(), classes.size(), describe_skipped(files));
  }
  if (!source.protocol) refuse_splits(classes, source.path);
  dataset.description = describe_classes(dataset.items) +
                        (nested ? ". Only the top folders are classes, not those inside them" : "") +
                        describe_skipped(files);
  return dataset;
}

}  // namespace

Layout class_folders_layout() {
  return {.name = "a folder per class",
          .looks_like = "a folder of folders, each with one class's images",
          .task = "image_to_image",
          .protocols = {"classes"},
          .matches = [](const DataSource& source) { return fs::is_directory(source.path); },
          .read = read_class_directories};
}

}  // namespace misrank
