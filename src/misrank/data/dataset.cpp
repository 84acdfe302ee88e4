#include "misrank/data/dataset.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "misrank/base/error.h"
#include "misrank/data/annotations.h"
#include "misrank/io/image.h"
#include "misrank/io/safetensors.h"
#include "misrank/text/unicode.h"

namespace misrank {

// Each is defined in layouts/.
Layout cub_layout();
Layout market_layout();
Layout food_layout();
Layout oxford_lists_layout();
Layout oxford_pickle_layout();
Layout cifar_layout();
Layout karpathy_layout();
Layout coco_layout();
Layout flickr_tokens_layout();
Layout snli_ve_layout();
Layout label_table_layout();
Layout albef_layout();
Layout caption_table_layout();
Layout query_gallery_layout();
Layout plain_folder_layout();
Layout class_folders_layout();

const std::vector<Layout>& data_layouts() {
  static const std::vector<Layout> layouts{
      cub_layout(),           market_layout(),        food_layout(),         oxford_lists_layout(),
      oxford_pickle_layout(), cifar_layout(),         karpathy_layout(),     coco_layout(),
      flickr_tokens_layout(), snli_ve_layout(),       label_table_layout(),  albef_layout(),
      caption_table_layout(), query_gallery_layout(), plain_folder_layout(), class_folders_layout()};
  return layouts;
}

uint64_t hash_pixels(const at::Tensor& image) { return std::stoull(hash_values(image).substr(0, 16), nullptr, 16); }

at::Tensor Item::read() const {
  if (pixels) return pixels();
  at::Tensor whole = read_image(image, !box);
  if (!box) return whole;
  const auto [left, top, right, bottom] = *box;
  const int64_t height = whole.size(1);
  const int64_t width = whole.size(2);
  const auto inside = [](int64_t from, int64_t to, int64_t length) {
    return 2 * (std::min(to, length) - std::max<int64_t>(from, 0)) >= to - from && to > from;
  };
  if (!inside(left, right, width) || !inside(top, bottom, height)) {
    throw InputError(
        "{}: is {}x{}, and most of its box, {}, is outside it. Use the data set's images at their own size.", image,
        width, height, *box);
  }
  return at::constant_pad_nd(whole, {-left, right - width, -top, bottom - height});
}

std::string DataSource::split_among(const std::vector<std::string>& splits) const {
  if (split && !std::ranges::contains(splits, *split)) {
    throw InputError("--split {}: expected one of {}.", *split, fmt::join(splits, ", "));
  }
  return split.value_or(for_training ? "train" : "test");
}

std::vector<Item> Dataset::items_at(const std::vector<int64_t>& numbers) const {
  std::vector<Item> some;
  some.reserve(numbers.size());
  for (const int64_t number : numbers) some.push_back(items[number]);
  return some;
}

void Dataset::remove(const std::function<bool(const Item&)>& is_unwanted) {
  std::vector<int64_t> numbers;  // each item's new one, or -1
  numbers.reserve(items.size());
  int64_t next = 0;
  for (const Item& item : items) numbers.push_back(is_unwanted(item) ? -1 : next++);
  std::erase_if(items, is_unwanted);
  for (Truth& truth : truths) {
    std::vector<Answers> kept;
    for (size_t query = 0; query < truth.answers.size(); ++query) {
      if (numbers[query] < 0) continue;
      Answers& answers = kept.emplace_back(truth.answers[query]);
      for (std::vector<int64_t>* list : {&answers.right, &answers.junk}) {
        for (int64_t& item : *list) item = numbers[item];
        std::erase(*list, -1);
      }
    }
    truth.answers = kept;
  }
}

std::vector<std::string> Dataset::captions() const {
  std::vector<std::string> all;
  for (const Item& item : items) all.insert(all.end(), item.captions.begin(), item.captions.end());
  return all;
}

std::vector<int64_t> Dataset::caption_starts() const {
  std::vector<int64_t> starts{0};
  for (const Item& item : items) starts.push_back(starts.back() + std::ssize(item.captions));
  return starts;
}

std::string Dataset::hash() const {
  Hasher listing;
  for (const Item& item : items) {
    listing += item.hash + hash_bytes(item.label);
    for (const std::string& caption : item.captions) listing += hash_bytes(caption);
    if (item.role != Role::both || !item.camera.empty()) {
      listing += fmt::format(" {} {}", static_cast<int>(item.role), item.camera);
    }
    listing += "\n";
  }
  if (kind == Kind::classification) listing += "classification";
  for (const Truth& truth : truths) {
    for (const Answers& answers : truth.answers) listing += fmt::format("{} {}\n", answers.right, answers.junk);
  }
  return listing.hash();
}

void check_caption(const std::string& text, const std::string& place) {
  if (text.size() > 100'000) throw InputError("{}: a caption is over the limit of 100 kB. Shorten it.", place);
  if (split_on_spaces(text).empty()) throw InputError("{}: a caption is empty. Write it, or remove it.", place);
}

std::string describe_captions(const Dataset& dataset) {
  return fmt::format("{} images, {} captions", dataset.items.size(), dataset.caption_starts().back());
}

std::string describe_classes(const std::vector<Item>& items) {
  std::unordered_set<std::string_view> labels;
  for (const Item& item : items) {
    if (item.role != Role::junk) labels.insert(item.label);
  }
  const auto count = [&](Role role) { return std::ranges::count(items, role, &Item::role); };
  std::string text =
      count(Role::both) == std::ssize(items)
          ? fmt::format("{} images, {} classes, each a query against the rest", items.size(), labels.size())
          : fmt::format("{} queries and {} gallery images, {} classes", count(Role::query) + count(Role::both),
                        std::ssize(items) - count(Role::query), labels.size());
  if (count(Role::junk) > 0) text += fmt::format("; {} are junk", count(Role::junk));
  if (!items.empty() && !items.front().camera.empty()) text += "; a query's own class from its own camera is left out";
  return text;
}

std::vector<fs::path> images_among(std::vector<fs::path> files) {
  std::erase_if(files, [](const fs::path& file) { return !has_image_extension(file); });
  return files;
}

std::string describe_skipped(const std::vector<fs::path>& files) {
  std::vector<fs::path> skipped;
  std::ranges::remove_copy_if(files, std::back_inserter(skipped), has_image_extension);
  if (skipped.empty()) return "";
  // Annotations beside the images mean that the user probably wanted those.
  const auto annotates = [](const fs::path& path) {
    return std::set<fs::path>{".json", ".jsonl", ".csv", ".tsv", ".token"}.contains(path.extension()) ||
           path.filename() == "captions.txt";
  };
  const fs::path shown = std::ranges::max(skipped, {}, annotates);
  return fmt::format(". Skipped {} file(s) with no picture's extension, such as {}{}", skipped.size(), shown.string(),
                     annotates(shown) ? "; if it holds the captions or labels, give that to --data" : "");
}

namespace {

/// Any annotated images can be searched for themselves.
Dataset as_copies(Dataset dataset) {
  std::set<std::pair<fs::path, std::optional<Box>>> seen;
  std::erase_if(dataset.items, [&](const Item& item) { return !seen.emplace(item.image, item.box).second; });
  for (Item& item : dataset.items) {
    item = {
        .image = item.image, .box = item.box, .hash = item.hash, .pixel_hash = item.pixel_hash, .pixels = item.pixels};
  }
  return {fmt::format("{} images, each a query for its own original", dataset.items.size()), dataset.items,
          dataset.scanned, Dataset::Kind::copies};
}

[[noreturn]] void refuse_protocol(const std::string& protocol, const std::string& path) {
  std::set<std::string> known;
  for (const Layout& layout : data_layouts()) {
    if (std::ranges::contains(layout.protocols, protocol)) {
      throw InputError("--data {}: for --protocol {}, expected {}.", path, protocol, layout.looks_like);
    }
    known.insert(layout.protocols.begin(), layout.protocols.end());
  }
  throw InputError("--protocol {}: expected one of {}.", protocol, fmt::join(known, ", "));
}

}  // namespace

Dataset read_dataset(DataSource source) {
  const std::string path = source.path.string();
  if (!fs::exists(source.path)) throw InputError("--data {}: there is no such file or folder. Check the path.", path);
  if (source.images && !fs::is_directory(*source.images)) {
    throw InputError("--images {}: there is no such folder. Check the path.", source.images->string());
  }
  const std::optional<Annotations> annotations = read_annotations(source.path);
  if (annotations) source.annotations = &*annotations;
  const std::optional<std::string> protocol = source.protocol;
  const bool copies = protocol == "copy-detection";  // which any layout can give its images to
  for (const Layout& layout : data_layouts()) {
    const bool named = std::ranges::contains(layout.protocols, protocol);
    source.protocol = named ? protocol : std::nullopt;
    if ((protocol && !named && !copies) || !layout.matches(source)) continue;
    if (source.images && !layout.takes_images) {
      throw InputError("--images would do nothing for {}. Remove it.", layout.name);
    }
    if (source.split && !layout.takes_split) {
      throw InputError("--split would do nothing for {}. Remove it.", layout.name);
    }
    Dataset dataset = copies && !named ? as_copies(layout.read(source)) : layout.read(source);
    dataset.description = layout.name + ": " + dataset.description;
    return dataset;
  }
  if (protocol) refuse_protocol(*protocol, path);
  throw InputError(
      "--data {}: expected a folder, or a .json, .jsonl, .csv, .tsv, .txt, .token, .pkl or .bin file. `misrank list "
      "datasets` shows the layouts.",
      path);
}

}  // namespace misrank
