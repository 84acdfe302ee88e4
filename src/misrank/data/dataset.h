#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "misrank/io/files.h"
#include "misrank/metrics/ranks.h"

namespace misrank {

/// What an item is in a search of images.
enum class Role : uint8_t { both, query, gallery, junk };  // junk is in the gallery, and left out of every ranking

/// Left, top, right and bottom, in pixels from 0. The last two lie just outside.
using Box = std::array<int64_t, 4>;

struct Item {
  std::string image;  // its path, which as an fs::path would take several times the memory
  std::vector<std::string> captions = {};
  std::string label = {};
  Role role = Role::both;
  std::string camera = {};  // a query's own class from its own camera is junk
  std::optional<Box> box = {};
  std::string hash = {};    // of the image, once it has been checked
  uint64_t pixel_hash = 0;  // of the decoded image, likewise: the same for copies in any format and under any name
  /// For an image that is in no file of its own: gives uint8 [3, height, width]. Only the command's own thread may call
  /// it.
  std::function<at::Tensor()> pixels = {};

  fs::path path() const { return image; }
  bool is_query() const { return role == Role::query || role == Role::both; }
  std::string source() const { return pixels ? image : fs::absolute(image).lexically_normal().string(); }
  /// A box is cut from the pixels as they are stored, with black for any of it that lies outside.
  at::Tensor read() const;
  /// Whether the other is this item, or lists this query again for the gallery.
  bool is_same(const Item& other) const {
    return this == &other || (role != other.role && image == other.image && box == other.box);
  }
};

/// An item's `pixel_hash`, from uint8 [3, height, width].
uint64_t hash_pixels(const at::Tensor& image);

/// The labels of entailment, in the order of a model's logits.
constexpr std::array<std::string_view, 3> entailment_labels{"contradiction", "neutral", "entailment"};

/// Right answers and junk that a data set lists for each query, by item. The queries are its first items.
struct Truth {
  std::string protocol;  // such as "medium"; empty if there is only one
  std::vector<Answers> answers;
};

struct Dataset {
  enum class Kind : uint8_t {
    retrieval,       // by every item's captions, or else by the truths, or else by every item's label
    copies,          // a query's right answer is its own original
    classification,  // each label is a class's number
    entailment  // each item is a photo, one hypothesis as its caption, and one of `entailment_labels`; photos repeat
  };

  std::string description;  // what was found, for the user
  std::vector<Item> items;
  fs::path scanned = {};  // the folder that belongs to the data, if there is one
  Kind kind = Kind::retrieval;
  std::vector<Truth> truths = {};
  std::vector<std::string> classes = {};  // for classification, their names
  std::vector<std::string> skipped = {};  // the problem with each file that --skip-bad left out
  bool excludes_query_copies = false;  // whether a copy of a query is junk even where the `truths` list it as relevant
  bool is_checked = false;             // whether every image is known to decode, and has its hash

  bool has_gallery() const { return kind == Kind::retrieval || kind == Kind::copies; }
  bool is_entailment() const { return kind == Kind::entailment; }
  bool has_captions() const { return !items.front().captions.empty(); }
  std::vector<Item> items_at(const std::vector<int64_t>& numbers) const;
  /// Takes those items out, and renumbers the rest.
  void remove(const std::function<bool(const Item&)>& is_unwanted);
  /// Every item's captions in turn.
  std::vector<std::string> captions() const;
  /// Where each item's captions start in that list, and then its length.
  std::vector<int64_t> caption_starts() const;
  /// Of the images' contents, the captions, the labels and the protocol, in order. Paths play no part.
  std::string hash() const;
};

class Annotations;

struct DataSource {
  fs::path path;
  std::optional<fs::path> images = {};
  std::optional<std::string> split = {};
  std::optional<std::string> protocol = {};
  bool for_training = false;
  bool of_saved_run = false;  // whose hash vouches for the data, so doubtful labels are taken as they are
  const Annotations* annotations = nullptr;  // the file's contents, for the layouts; null for a folder of images

  /// --split, which must be one of these, or else train or test.
  std::string split_among(const std::vector<std::string>& splits) const;
};

/// One way of laying out data.
struct Layout {
  std::string name;
  std::string looks_like;
  std::string task;
  std::vector<std::string> protocols = {};  // the values of --protocol that choose it
  bool takes_images = false;                // the options that mean something for it
  bool takes_split = false;
  bool (*matches)(const DataSource&);
  Dataset (*read)(const DataSource&);
};

/// In the order in which they are tried.
const std::vector<Layout>& data_layouts();

/// Reads the annotations or the folder tree, and opens no image.
Dataset read_dataset(DataSource source);

/// Refuses a caption that is empty or too long. `place` names it in errors.
void check_caption(const std::string& text, const std::string& place);

/// "N images, M captions".
std::string describe_captions(const Dataset& dataset);
/// "N images, M classes, ..." or "N queries and M gallery images, ...", for labelled items.
std::string describe_classes(const std::vector<Item>& items);

/// What to tell the user of the files in a folder that have no picture's extension.
std::string describe_skipped(const std::vector<fs::path>& files);
/// Those that have one, as `find_files` gives them.
std::vector<fs::path> images_among(std::vector<fs::path> files);

}  // namespace misrank
