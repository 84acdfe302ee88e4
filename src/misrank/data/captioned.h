#pragma once

// What the layouts of annotated images share.

#include <map>
#include <set>

#include "misrank/data/annotations.h"
#include "misrank/data/dataset.h"

namespace misrank {

constexpr const char* caption_tasks_in_words = "image_to_text and text_to_image";

/// Gathers captions by image, in the order in which the images first appear.
class CaptionedImages {
 public:
  /// `captions` is a text or a list of them. `split` may be empty.
  void add(const std::string& image, const Json& captions, const std::string& place, const std::string& split = {});

  /// Keeps the images of the split that was asked for, or else of "test" if there are several, and finds their folder.
  /// `usual_folder` is where the data set's own download has them, if not beside the annotations.
  Dataset finish(const DataSource& source, const fs::path& usual_folder = {}) &&;

 private:
  std::string choose_split(const DataSource& source);

  std::vector<Item> items_;
  std::vector<std::string> splits_;
  std::map<fs::path, size_t> places_;
};

/// A path as an annotation file gives it.
fs::path image_name(std::string text);

/// Puts the images' folder in front of their names: --images, the annotations' own, or the one folder beside them that
/// has the first image. Returns what to tell the user about that.
std::string place_images(std::vector<Item>& items, const DataSource& source, const fs::path& usual_folder = {});

/// The names without extensions in a file that has one image on each line.
std::set<std::string> read_image_list(const fs::path& path);

}  // namespace misrank
