#include "misrank/data/captioned.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "misrank/base/error.h"
#include "misrank/io/image.h"
#include "misrank/text/unicode.h"

namespace misrank {
namespace {

std::string bare_name(const fs::path& image) { return has_image_extension(image) ? image.stem() : image.filename(); }

}  // namespace

fs::path image_name(std::string text) {
  std::ranges::replace(text, '\\', '/');
  return fs::path(text).lexically_normal();
}

std::set<std::string> read_image_list(const fs::path& path) {
  std::set<std::string> names;
  for (const std::string& line : read_lines(path)) {
    if (!trimmed(line).empty()) names.insert(bare_name(image_name(std::string(trimmed(line)))));
  }
  if (names.empty()) throw InputError("{}: is empty. List one image on each line.", path.string());
  return names;
}

std::string place_images(std::vector<Item>& items, const DataSource& source, const fs::path& usual_folder) {
  const fs::path beside = source.annotations->file.parent_path();
  fs::path folder = source.images.value_or(beside);
  const auto has_first = [&](const fs::path& candidate) {
    std::error_code unreadable;
    return fs::exists(candidate / items.front().image, unreadable);
  };
  const auto has_any = [&] {
    return std::ranges::any_of(items, [&](const Item& item) {
      std::error_code unreadable;
      return fs::exists(folder / item.image, unreadable);
    });
  };
  std::set<fs::path> found;
  if (!source.images && !items.empty() && !has_any()) {
    if (!usual_folder.empty() && has_first(beside / usual_folder)) {
      found.insert((beside / usual_folder).lexically_normal());
    }
    for (const fs::directory_entry& entry : fs::directory_iterator(beside.empty() ? "." : beside)) {
      if (has_first(entry.path())) found.insert(entry.path().lexically_normal());
    }
    if (found.size() > 1) {
      throw InputError("{}: its images could be in {} or in {}. Name the folder with --images.",
                       source.annotations->file.string(), found.begin()->string(), found.rbegin()->string());
    }
    if (!found.empty()) folder = *found.begin();
  }
  for (Item& item : items) item.image = folder / item.image;
  return found.empty() ? "" : ", in " + folder.string();
}

void CaptionedImages::add(const std::string& image, const Json& captions, const std::string& place,
                          const std::string& split) {
  const auto [known, added] = places_.try_emplace(image_name(image), items_.size());
  if (added) {
    items_.push_back({known->first});
    splits_.push_back(loosely_spelled(split));
  } else if (splits_[known->second] != loosely_spelled(split)) {
    throw InputError("{}: {} is in two splits. Keep it in one.", place, image);
  }
  if (captions.empty()) throw InputError("{}: has no captions. Give it one, or remove the entry.", place);
  const auto add_one = [&, &item = items_[known->second]](const Json& value) {
    if (!value.is_string()) throw InputError("{}: a caption is {}, not text. Quote it.", place, value.type_name());
    check_caption(value, place);
    item.captions.push_back(value);
  };
  if (!captions.is_array()) return add_one(captions);
  for (const Json& caption : captions) add_one(caption);
}

std::string CaptionedImages::choose_split(const DataSource& source) {
  const std::string file = source.annotations->file;
  std::set<std::string> present(splits_.begin(), splits_.end());
  std::string wanted = loosely_spelled(source.split.value_or(present.size() > 1 ? "test" : "all"));
  if (wanted == "all") {
    if (source.split || present.empty() || present.contains("")) return source.split ? " (split: all)" : "";
    return fmt::format(" (its only split, {}, is used whole)", *present.begin());
  }
  if (source.split && !present.contains(wanted) && fs::is_regular_file(*source.split)) {
    const std::set<std::string> listed = read_image_list(*source.split);
    std::set<std::string> missing = listed;
    for (size_t i = 0; i < items_.size(); ++i) {
      splits_[i] = listed.contains(bare_name(items_[i].image)) ? wanted : "";
      missing.erase(bare_name(items_[i].image));
    }
    if (!missing.empty()) {
      throw InputError("--split {}: {} has no captions for {} of its images, such as {}. Use the matching list.",
                       *source.split, file, missing.size(), *missing.begin());
    }
  } else if (!present.contains(wanted)) {
    present.erase("");
    present.insert("all");
    throw InputError("{}: has no images in a {} split. Give --split a file that lists images, or one of: {}.", file,
                     wanted, fmt::join(present, ", "));
  }
  std::vector<Item> kept;
  for (size_t i = 0; i < items_.size(); ++i) {
    if (splits_[i] == wanted) kept.push_back(std::move(items_[i]));
  }
  items_ = std::move(kept);
  return fmt::format(" (split: {})", source.split.value_or(wanted));
}

Dataset CaptionedImages::finish(const DataSource& source, const fs::path& usual_folder) && {
  const std::string split = choose_split(source);
  const std::string folder = place_images(items_, source, usual_folder);
  Dataset dataset{.description = {}, .items = std::move(items_)};
  dataset.description = describe_captions(dataset) + split + folder;
  return dataset;
}

}  // namespace misrank
