// CUB-200-2011. Retrieval trains on classes 1 to 100 and tests on the rest; train_test_split.txt is for classification.

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "misrank/base/error.h"
#include "misrank/base/settings.h"
#include "misrank/data/dataset.h"
#include "misrank/text/unicode.h"

namespace misrank {
namespace {

constexpr size_t all_images = 11788;
constexpr double last_cub_training_class = 100;

struct IndexRow {
  std::string id;
  std::string value;
  std::string place;  // for errors
};

/// Lines of an id and a value, which may hold spaces.
std::vector<IndexRow> read_rows(const fs::path& path) {
  std::vector<IndexRow> rows;
  std::set<std::string> ids;
  size_t number = 0;
  for (const std::string& line : read_lines(path)) {
    const std::string place = fmt::format("{}, line {}", path.string(), ++number);
    const std::vector<std::string_view> fields = split_on_spaces(line);
    if (fields.empty()) continue;
    if (fields.size() < 2 || !parse_number(fields[0]) || line.contains('\r')) {
      throw InputError(
          "{}: expected an image's number, a space and a value. Repair the line, and save the file as UTF-8 with Unix "
          "or Windows line ends.",
          place);
    }
    rows.push_back({std::string(fields[0]), {fields[1].begin(), fields.back().end()}, place});
    if (!ids.insert(rows.back().id).second) {
      throw InputError("{}: image {} is listed twice. Keep one.", place, fields[0]);
    }
  }
  return rows;
}

/// The first and the last.
std::pair<double, double> classes_of(const std::string& split) {
  if (split == "all") return {-INFINITY, INFINITY};
  if (split == "train") return {-INFINITY, last_cub_training_class};
  if (split == "test") return {last_cub_training_class + 1, INFINITY};
  const size_t dash = split.find('-');
  const auto first = parse_number(split.substr(0, dash));
  const auto last = parse_number(split.substr(dash + 1));
  if (dash == std::string::npos || !first || !last) {
    throw InputError("--split {}: expected test (classes 101 to 200), train (1 to 100), all, or classes such as 1-25.",
                     split);
  }
  return {*first, *last};
}

Dataset read_cub(const DataSource& source) {
  std::map<std::string, double> classes;
  for (const IndexRow& row : read_rows(source.path / "image_class_labels.txt")) {
    const auto number = parse_number(row.value);
    if (!number) throw InputError("{}: expected a class's number, not {}. Repair the line.", row.place, row.value);
    classes[row.id] = *number;
  }
  const std::vector<IndexRow> images = read_rows(source.path / "images.txt");
  const std::string split = source.split.value_or(images.size() != all_images ? "all"
                                                  : source.for_training       ? "train"
                                                                              : "test");
  const auto [first, last] = classes_of(split);

  Dataset dataset{.description = {}, .items = {}, .scanned = source.path};
  for (IndexRow row : images) {
    if (!classes.contains(row.id)) {
      throw InputError("{}: image {} has no class. Add it to image_class_labels.txt.", row.place, row.id);
    }
    const double number = classes.at(row.id);
    if (number < first || number > last) continue;
    std::ranges::replace(row.value, '\\', '/');
    dataset.items.push_back(
        {.image = source.images.value_or(source.path / "images") / row.value, .label = fmt::format("{}", number)});
  }
  if (dataset.items.empty() && !images.empty()) {
    throw InputError("{}: has no images in the {} split. Use --split all.", source.path.string(), split);
  }
  const bool part = !source.split && split == "all";
  dataset.description = describe_classes(dataset.items) +
                        (part ? " (only part of CUB, so it is used whole)" : fmt::format(" (split: {})", split));
  return dataset;
}

}  // namespace

Layout cub_layout() {
  return {
      .name = "CUB layout",
      .looks_like = "a folder with images.txt, image_class_labels.txt and images/; --split test, train, all or 1-25",
      .task = "image_to_image",
      .protocols = {"cub"},
      .takes_images = true,
      .takes_split = true,
      .matches =
          [](const DataSource& source) {
            return fs::is_directory(source.path) && fs::exists(source.path / "image_class_labels.txt");
          },
      .read = read_cub};
}

}  // namespace misrank
