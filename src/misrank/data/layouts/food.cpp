// UEC Food-256, as the ODFA paper splits it. Its queries were the first in an unsorted listing, so ours are others.

#include <algorithm>
#include <cmath>
#include <map>

#include "misrank/base/error.h"
#include "misrank/base/settings.h"
#include "misrank/data/dataset.h"
#include "misrank/text/unicode.h"

namespace misrank {
namespace {

constexpr size_t all_classes = 256;
constexpr double last_food_training_class = 224;
constexpr size_t queries_per_class = 16;
constexpr double shortest_side = 10;

/// The folders that have boxes, by their numbers.
std::map<double, fs::path> classes_in(const fs::path& root) {
  std::map<double, fs::path> folders;
  if (!fs::is_directory(root)) return folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(root)) {
    const auto number = parse_number(entry.path().filename().string());
    if (number && entry.is_directory()) folders[*number] = entry.path();
  }
  if (std::ranges::none_of(folders, [](const auto& folder) { return fs::exists(folder.second / "bb_info.txt"); })) {
    folders.clear();
  }
  return folders;
}

/// By the images' numbers. An image's last box that is not tiny counts.
std::map<double, Item> read_class(const fs::path& folder) {
  const fs::path file = folder / "bb_info.txt";
  const std::vector<std::string> lines = read_lines(file);
  std::map<double, Item> items;
  for (size_t line = 0; line < lines.size(); ++line) {
    const std::vector<std::string_view> fields = split_on_spaces(lines[line]);
    if (fields.empty() || (fields.size() == 5 && to_lower(fields[0]) == "img")) continue;
    std::vector<double> numbers;
    for (const std::string_view field : fields) {
      if (const auto number = parse_number(field); number && std::abs(*number) < 1e9) numbers.push_back(*number);
    }
    if (fields.size() != 5 || numbers.size() != 5) {
      throw InputError(
          "{}, line {}: expected an image's number and x1 y1 x2 y2, with spaces between. Repair the line, and save the "
          "file as UTF-8.",
          file.string(), line + 1);
    }
    if (numbers[3] - numbers[1] < shortest_side || numbers[4] - numbers[2] < shortest_side) continue;
    Box box{};
    for (size_t i = 0; i < box.size(); ++i) box[i] = std::lrint(numbers[i + 1]) - 1;
    items[numbers[0]] = {.image = folder / fmt::format("{}.jpg", fields[0]), .label = folder.filename(), .box = box};
  }
  return items;
}

Dataset read_food(const DataSource& source) {
  const std::map<double, fs::path> classes = classes_in(source.path);
  const bool part = !source.split && classes.size() != all_classes;
  const std::string split = part ? "all" : source.split_among({"test", "train", "all"});
  Dataset dataset{.description = {}, .items = {}, .scanned = source.path};
  for (const auto& [number, folder] : classes) {
    if (split != "all" && (number <= last_food_training_class) != (split == "train")) continue;
    size_t taken = 0;
    for (auto& [image, item] : read_class(folder)) {
      if (split != "train" && !source.for_training) {
        item.role = taken++ < queries_per_class ? Role::query : Role::gallery;
      }
      dataset.items.push_back(item);
    }
  }
  if (dataset.items.empty()) {
    throw InputError("{}: has no images in the {} split. Use another --split.", source.path.string(), split);
  }
  dataset.description = describe_classes(dataset.items) +
                        (part ? " (only part of Food-256, so it is used whole)" : fmt::format(" (split: {})", split));
  return dataset;
}

}  // namespace

Layout food_layout() {
  return {.name = "Food-256 layout",
          .looks_like = "a folder of numbered folders, each with bb_info.txt; --split test, train or all",
          .task = "image_to_image",
          .protocols = {"food"},
          .takes_split = true,
          .matches = [](const DataSource& source) { return !classes_in(source.path).empty(); },
          .read = read_food};
}

}  // namespace misrank
