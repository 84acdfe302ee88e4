#pragma once

#include <atomic>

#include "misrank/data/name_index.h"
#include "misrank/runs/folder/job.h"

namespace misrank {

/// Another tool's captions for a job's items, from --captions.
class ImportedCaptions {
 public:
  ImportedCaptions(const Options& options, const Job& job);

  /// `respliced` counts those that were in the papers' cleaned form.
  std::vector<std::string> of(int64_t item, std::atomic<int64_t>& respliced) const;

 private:
  const Job& job_;
  std::string captions_file_;
  std::vector<std::vector<std::string>> captions_;  // for each name in the index
  std::optional<NameIndex> caption_index_;
  std::map<int64_t, size_t> turns_;  // for an entailed pair, its place among those of its photo
};

}  // namespace misrank
