// Queries and a gallery in folders of their own: Market-1501's, or anyone's.

#include <algorithm>
#include <regex>
#include <set>

#include "misrank/base/error.h"
#include "misrank/base/settings.h"
#include "misrank/data/dataset.h"
#include "misrank/text/unicode.h"

namespace misrank {
namespace {

/// The folder in `root` that has the first of those names, in any case. Empty if there is none.
fs::path folder_named(const fs::path& root, std::initializer_list<std::string_view> names) {
  if (!fs::is_directory(root)) return {};
  for (const std::string_view name : names) {
    for (const fs::directory_entry& entry : fs::directory_iterator(root)) {
      if (to_lower(entry.path().filename().string()) == name && entry.is_directory()) return entry.path();
    }
  }
  return {};
}

fs::path queries_in(const fs::path& root) { return folder_named(root, {"query", "queries"}); }

/// As in 0002_c1s1_000451_03.jpg. The identity -1 is junk; 0, a distractor, is only ever a wrong answer.
std::optional<Item> as_person(Item item) {
  static const std::regex pattern(R"((-1|\d{1,9})_c(\d{1,4})[s_].*)");
  const std::string name = item.path().filename();
  std::smatch parts;
  if (!std::regex_match(name, parts, pattern)) return std::nullopt;
  item.label = std::to_string(std::stol(parts[1]));
  item.camera = std::to_string(std::stol(parts[2]));
  if (item.label == "-1" && item.role != Role::query) item.role = Role::junk;
  return item;
}

/// Each is labelled with its folder there, if it is in one.
void add_images(const fs::path& folder, Role role, std::vector<Item>& items) {
  const std::vector<fs::path> files = images_among(find_files(folder));
  if (files.empty()) throw InputError("{}: has no images. Add them.", folder.string());
  for (const fs::path& file : files) {
    items.push_back(
        {.image = folder / file, .label = file.has_parent_path() ? file.begin()->string() : "", .role = role});
  }
}

Dataset gather(const DataSource& source, const fs::path& gallery) {
  Dataset dataset{.description = {}, .items = {}, .scanned = source.path};
  if (source.split_among({"test", "train"}) == "test") {
    add_images(queries_in(source.path), Role::query, dataset.items);
    add_images(gallery, Role::gallery, dataset.items);
    return dataset;
  }
  const fs::path training = folder_named(source.path, {"bounding_box_train", "train_all", "train"});
  if (training.empty()) {
    throw InputError("{}: has no bounding_box_train or train folder. Add it, or use --split test.",
                     source.path.string());
  }
  add_images(training, Role::both, dataset.items);
  return dataset;
}

void name_people(std::vector<Item>& items) {
  for (Item& item : items) {
    const std::optional<Item> person = as_person(item);
    if (!person) {
      throw InputError("{}: expected an identity and a camera, as in 0002_c1s1_000451_03.jpg. Rename or remove it.",
                       item.image);
    }
    item = *person;
  }
}

Dataset read_market(const DataSource& source) {
  Dataset dataset = gather(source, folder_named(source.path, {"bounding_box_test", "gallery"}));
  name_people(dataset.items);
  dataset.description = describe_classes(dataset.items);
  return dataset;
}

Dataset read_folders(const DataSource& source) {
  Dataset dataset = gather(source, folder_named(source.path, {"gallery"}));
  std::vector<Item>& items = dataset.items;
  const auto loose = std::ranges::find(items, "", &Item::label);
  std::set<std::string> folders;
  for (const Item& item : items) folders.insert(item.label);
  folders.erase("");
  // Class folders outrank names, unless they agree with them.
  const auto people = std::ranges::count_if(items, [&](const Item& item) {
    const std::optional<Item> person = as_person(item);
    return person && (folders.size() < 2 || parse_number(item.label) == parse_number(person->label));
  });
  std::string note;
  if (!source.protocol && 2 * people > std::ssize(items)) {
    name_people(items);
    note = ". The names are Market-1501's";
  } else if (folders.empty()) {
    for (Item& item : items) item.label = composed(item.path().stem().string());
    note = ". With no class folders, a query's answer is the gallery image of its name";
  } else if (loose != items.end()) {
    throw InputError("{}: is in no class folder, and other images are. Put it in one.", loose->image);
  }
  dataset.description = describe_classes(items) + note;
  return dataset;
}

}  // namespace

Layout market_layout() {
  return {.name = "Market-1501 layout",
          .looks_like =
              "a folder with query/ and bounding_box_test/, and names such as 0002_c1s1_000451_03.jpg; --split test or "
              "train",
          .task = "image_to_image",
          .protocols = {"market"},
          .takes_split = true,
          .matches =
              [](const DataSource& source) {
                return !queries_in(source.path).empty() &&
                       !folder_named(source.path, {"bounding_box_test", source.protocol ? "gallery" : ""}).empty();
              },
          .read = read_market};
}

Layout query_gallery_layout() {
  return {.name = "query and gallery folders",
          .looks_like = "a folder with query/ and gallery/, each with a folder per class; --split test or train",
          .task = "image_to_image",
          .protocols = {"query-gallery"},
          .takes_split = true,
          .matches =
              [](const DataSource& source) {
                return !queries_in(source.path).empty() && !folder_named(source.path, {"gallery"}).empty();
              },
          .read = read_folders};
}

}  // namespace misrank
