#pragma once

#include "misrank/data/name_index.h"
#include "misrank/runs/folder/job.h"

namespace misrank {

/// Another tool's images for a job's items, from --attacked and --clean.
class ImportedImages {
 public:
  ImportedImages(const Options& options, const Job& job);

  /// uint8 clean and attacked images on one canvas. `pixels` is the original, if it is in no file.
  std::pair<at::Tensor, at::Tensor> of(int64_t item, const at::Tensor& pixels) const;

 private:
  class Folder {
   public:
    Folder(const char* option, fs::path root, const Dataset& dataset);

    fs::path file_for(int64_t item) const;

   private:
    fs::path root_;
    std::vector<fs::path> names_;
    NameIndex index_;
    const Dataset& dataset_;
  };

  const Job& job_;
  std::optional<Folder> attacked_;
  std::optional<Folder> clean_;
};

}  // namespace misrank
