// Oxford5k and Paris6k: cropped queries, each with lists of its right answers and its junk.

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "misrank/base/error.h"
#include "misrank/base/settings.h"
#include "misrank/data/dataset.h"
#include "misrank/io/pickled_data.h"
#include "misrank/text/unicode.h"

namespace misrank {
namespace {

using Lists = std::map<std::string, std::set<std::string>>;  // images' names, by "ok", "junk" and so on

struct Landmark {
  std::string image;
  Box box;
  Lists lists = {};
};

/// Paris6k's download has error pages under these names, and everyone leaves them out.
bool is_broken(const std::string& name) {
  static const std::set<std::string> broken{
      "louvre_000136",     "louvre_000146",   "moulinrouge_000422", "museedorsay_001059", "notredame_000188",
      "pantheon_000284",   "pantheon_000960", "pantheon_000974",    "pompidou_000195",    "pompidou_000196",
      "pompidou_000201",   "pompidou_000467", "pompidou_000640",    "sacrecoeur_000299",  "sacrecoeur_000330",
      "sacrecoeur_000353", "triomphe_000662", "triomphe_000833",    "triomphe_000863",    "triomphe_000867"};
  return name.starts_with("paris_") && broken.contains(name.substr(6));
}

/// The images in a folder and below it, by their names without extensions.
class Photos {
 public:
  Photos(const DataSource& source, const fs::path& beside)
      : root_(source.images.value_or(fs::is_directory(beside / "jpg") ? beside / "jpg" : beside)) {
    for (const fs::path& file : images_among(find_files(root_))) {
      if (const auto [known, added] = files_.try_emplace(file.stem(), root_ / file); !added) {
        throw InputError("{} and {} have one name. Keep one, or name the images' folder with --images.",
                         known->second.string(), (root_ / file).string());
      }
    }
    if (files_.empty()) throw InputError("{}: has no images. Name their folder with --images.", root_.string());
  }

  const fs::path& root() const { return root_; }
  const std::map<std::string, fs::path>& files() const { return files_; }
  /// A missing one is reported with all the others, when the images are checked.
  fs::path operator[](const std::string& name) const {
    return files_.contains(name) ? files_.at(name) : root_ / (name + ".jpg");
  }

 private:
  fs::path root_;
  std::map<std::string, fs::path> files_;
};

/// Pillow rounds half to even.
std::optional<Box> to_box(const std::vector<double>& corners) {
  if (corners.size() != 4 || !std::ranges::all_of(corners, [](double corner) { return std::abs(corner) < 1e6; })) {
    return std::nullopt;
  }
  const Box box{std::lrint(corners[0]), std::lrint(corners[1]), std::lrint(corners[2]), std::lrint(corners[3])};
  return box[2] > box[0] && box[3] > box[1] ? std::optional(box) : std::nullopt;
}

struct Protocol {
  std::string name;
  std::set<std::string> right;  // the other lists are junk
};

Dataset assemble(const std::vector<Landmark>& queries, const std::vector<std::string>& gallery,
                 const std::vector<Protocol>& protocols, const Photos& photos) {
  Dataset dataset{.description = {}, .items = {}, .scanned = photos.root()};
  for (const Landmark& query : queries) {
    dataset.items.push_back({.image = photos[query.image], .role = Role::query, .box = query.box});
  }
  std::map<std::string, int64_t> numbers;
  for (const std::string& name : gallery) {
    if (is_broken(name) || !numbers.try_emplace(name, dataset.items.size()).second) continue;
    dataset.items.push_back({.image = photos[name], .role = Role::gallery});
  }
  for (const Protocol& protocol : protocols) {
    Truth& truth = dataset.truths.emplace_back(protocol.name);
    for (const Landmark& query : queries) {
      std::set<int64_t> right;
      std::set<int64_t> junk;
      for (const auto& [list, names] : query.lists) {
        for (const std::string& name : names) {
          if (numbers.contains(name)) (protocol.right.contains(list) ? right : junk).insert(numbers.at(name));
        }
      }
      truth.answers.push_back({{right.begin(), right.end()}, {junk.begin(), junk.end()}});
    }
  }
  dataset.description = fmt::format("{} cropped queries and {} gallery images", queries.size(), numbers.size());
  return dataset;
}

std::vector<fs::path> files_in(const fs::path& folder, std::string_view start, std::string_view end) {
  std::vector<fs::path> files;
  if (!fs::is_directory(folder)) return files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(start) && name.ends_with(end) && !name.starts_with('.')) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

constexpr std::string_view query_ending = "_query.txt";

fs::path list_beside(const std::string& query_file, std::string_view list) {
  return fmt::format("{}_{}.txt", query_file.substr(0, query_file.size() - query_ending.size()), list);
}

/// In the folder itself, or in one with a usual name such as gt_files_170407, paris_120310 or lab.
std::vector<fs::path> query_files(const fs::path& root) {
  std::vector<fs::path> folders{root};
  for (const char* start : {"gt", "ground", "lab", "paris_1"}) {
    std::ranges::copy(files_in(root, start, ""), std::back_inserter(folders));
  }
  for (const fs::path& folder : folders) {
    std::vector<fs::path> files = files_in(folder, "", query_ending);
    if (std::ranges::any_of(files, [](const fs::path& file) { return fs::exists(list_beside(file, "good")); })) {
      return files;
    }
  }
  return {};
}

std::vector<std::string> words_in(const fs::path& file) {
  std::vector<std::string> words;
  for (const std::string& line : read_lines(file)) {
    if (!is_utf8(line) || line.contains('\0')) {
      throw InputError("{}: is not UTF-8 text. Save it as that.", file.string());
    }
    for (const std::string_view word : split_on_spaces(line)) words.emplace_back(word);
  }
  return words;
}

Dataset read_lists(const DataSource& source) {
  const Photos photos(source, source.path);
  std::set<std::string> gallery;
  for (const auto& photo : photos.files()) gallery.insert(photo.first);
  std::vector<Landmark> queries;
  for (const fs::path& file : query_files(source.path)) {
    const std::vector<std::string> words = words_in(file);
    std::vector<double> corners;
    for (size_t i = 1; i < words.size(); ++i) corners.push_back(parse_number(words[i]).value_or(NAN));
    const std::optional<Box> box = to_box(corners);
    if (!box) throw InputError("{}: expected an image's name and its box, x1 y1 x2 y2. Repair it.", file.string());
    Landmark& query = queries.emplace_back(words[0].substr(words[0].starts_with("oxc1_") ? 5 : 0), *box);
    for (const char* list : {"good", "ok", "junk"}) {
      const std::vector<std::string> names = words_in(list_beside(file, list));
      query.lists[list].insert(names.begin(), names.end());
      gallery.insert(names.begin(), names.end());
    }
  }
  return assemble(queries, {gallery.begin(), gallery.end()}, {{"", {"good", "ok"}}}, photos);
}

std::vector<fs::path> pickles_of(const fs::path& path) {
  return fs::is_regular_file(path) && to_lower(path.extension().string()) == ".pkl" ? std::vector{path}
                                                                                    : files_in(path, "gnd_", ".pkl");
}

std::vector<Landmark> pickled_queries(const Json& data, const std::vector<std::string>& gallery) {
  if (data.at("gnd").size() != data.at("qimlist").size() || data.at("gnd").empty()) {
    throw PickleError("gnd and qimlist do not pair up");
  }
  std::vector<Landmark> queries;
  for (const Json& entry : data.at("gnd")) {
    const std::optional<Box> box = to_box(entry.at("bbx"));
    if (!box) throw PickleError(fmt::format("query {} has no sound bbx", queries.size()));
    Landmark query{data.at("qimlist").at(queries.size()), *box};
    for (const char* list : {entry.contains("ok") ? "ok" : "easy", entry.contains("ok") ? "ok" : "hard", "junk"}) {
      std::set<std::string>& names = query.lists[list];
      if (!entry.at(list).is_array()) {
        throw PickleError(fmt::format("the {} of query {} is not a list of numbers", list, queries.size()));
      }
      for (const double index : entry.at(list)) {
        if (index < 0 || index >= double(gallery.size()) || index != std::floor(index)) {
          throw PickleError(fmt::format("query {} lists {}, which is not an index of imlist", queries.size(), index));
        }
        names.insert(gallery[static_cast<size_t>(index)]);
      }
    }
    queries.push_back(query);
  }
  return queries;
}

Dataset read_pickle(const DataSource& source) {
  const std::vector<fs::path> files = pickles_of(source.path);
  if (files.size() > 1) {
    throw InputError("{}: has both {} and {}. Give one of them to --data.", source.path.string(),
                     files[0].filename().string(), files[1].filename().string());
  }
  const auto damaged = [&](std::string_view why) {
    return InputError("{}: expected a binary pickle of imlist, qimlist and gnd ({}). Download it again.",
                      files[0].string(), why);
  };
  std::vector<std::string> gallery;
  std::vector<Landmark> queries;
  try {
    if (fs::file_size(files[0]) > 200'000'000) throw PickleError("it is over 200 MB");
    const std::string bytes = read_file(files[0]);
    const Json data = plain_data(Unpickler(bytes).next(), 10'000'000);
    gallery = data.at("imlist").get<std::vector<std::string>>();
    queries = pickled_queries(data, gallery);
  } catch (const PickleError& error) {
    throw damaged(error.what());
  } catch (const Json::exception& error) {
    throw damaged(error.what());
  }
  std::vector<Protocol> protocols{{"easy", {"easy"}}, {"medium", {"easy", "hard"}}, {"hard", {"hard"}}};
  const auto chosen = std::ranges::find(protocols, source.protocol, &Protocol::name);
  if (queries.front().lists.contains("ok")) {
    if (chosen != protocols.end()) {
      throw IdleOption("--protocol", "only the revisited ground truth has easy and hard answers");
    }
    protocols = {{"", {"ok"}}};
  } else if (chosen != protocols.end()) {
    protocols = {*chosen};
  }
  return assemble(queries, gallery, protocols,
                  Photos(source, files[0].has_parent_path() ? files[0].parent_path() : "."));
}

}  // namespace

Layout oxford_lists_layout() {
  return {
      .name = "Oxford and Paris, with text files",
      .looks_like =
          "a folder with the images and *_query.txt, *_good.txt, *_ok.txt and *_junk.txt, or with gt_files/ of them",
      .task = "image_to_image",
      .protocols = {"oxford", "paris"},
      .takes_images = true,
      .matches = [](const DataSource& source) { return !query_files(source.path).empty(); },
      .read = read_lists};
}

Layout oxford_pickle_layout() {
  return {.name = "Oxford and Paris, with a pickle",
          .looks_like = "gnd_roxford5k.pkl or its like, or a folder with one, beside jpg/",
          .task = "image_to_image",
          .protocols = {"oxford", "paris", "easy", "medium", "hard"},
          .takes_images = true,
          .matches = [](const DataSource& source) { return !pickles_of(source.path).empty(); },
          .read = read_pickle};
}

}  // namespace misrank
