#pragma once

// Reading a run folder. docs/results.md describes its files.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "misrank/io/json.h"

namespace misrank {

constexpr int run_format = 1;

/// One entry of annotations.json.
struct SavedItem {
  int64_t index = 0;
  std::string source;
  std::vector<std::string> captions;
  std::vector<std::string> clean_captions;
  std::string label;
  std::string image_hash;
  std::string clean_image_hash;

  /// Relative to the run folder.
  std::string image() const;
  std::string clean_image() const;
};

Document to_document(const SavedItem& item);
SavedItem to_saved_item(const Document& entry);

/// Reads run.json, and refuses a folder that is not a run, is of a later format or has been edited.
Document read_run_record(const fs::path& folder);

/// A record holds the hashes of its folder's other files, and a checksum of its own other fields.
void write_sealed(const fs::path& path, Document& record);
/// Refuses one that is of another format or has been edited.
Document read_sealed(const fs::path& path, int format);

constexpr const char* examples_file = "examples.json";

/// What a scored run keeps of each query.
struct QueryFiles {
  std::string ranks = "model,task,condition,query,item,rank,similarity,top\n";
  Document examples = Document::array();
};

/// A run whose crafting has finished.
struct SavedRun {
  explicit SavedRun(const fs::path& path);

  fs::path folder;
  Document record;
  std::vector<SavedItem> items;
};

/// In grey levels, between uint8 images of one size.
int64_t largest_change(const at::Tensor& clean, const at::Tensor& attacked);

/// What the saved files show.
struct Inspection {
  int64_t largest_change = 0;  // grey levels
  int64_t most_words_changed = 0;
  std::vector<std::string> problems;
};

/// Checks the images and captions against their hashes and the run's budgets.
Inspection inspect(const SavedRun& run);

/// What is wrong with a file of the run that should have that hash, or nothing.
std::optional<std::string> file_problem(const fs::path& path, const std::string& hash);

}  // namespace misrank
