#pragma once

#include <map>
#include <optional>

#include "misrank/attacks/preparation.h"
#include "misrank/attacks/surrogate.h"
#include "misrank/runs/folder/saved_run.h"
#include "misrank/runs/setup/team.h"

namespace misrank {

/// What it took to craft some items.
struct Effort {
  Cost cost;
  double seconds = 0;
  int64_t stalled = 0;  // images whose gradient was zero at some step
};

/// A run folder being written, which one team holds at a time. Its members see each other's work whenever they
/// take their turn to change it.
///
/// A batch's images are written first, and then its record in batches/ commits it by an atomic rename. Once every item
/// is there, the records become annotations.json.
class RunFolder {
 public:
  /// Refuses a folder that holds something other than a run. It changes nothing, so it can be called early.
  static void check_usable(const fs::path& path, bool overwrite);

  /// The stored record of the run there, if `record` would continue it. Any other run is refused, unless `overwrite`.
  static std::optional<Document> to_continue(const fs::path& path, const Document& record, bool overwrite);

  /// Starts the run that `record` describes, or continues it. A run with other settings or inputs is refused.
  /// With `overwrite` it is replaced, and with `restart` so is the same run.
  RunFolder(fs::path path, Document record, const Team& team, bool overwrite, bool restart);

  const fs::path& path() const { return path_; }
  const Document& record() const { return record_; }

  bool is_crafted() const { return record_.contains("crafted"); }
  bool has_item(int64_t index) const { return items_.contains(index); }
  int64_t items_done() const { return std::ssize(items_); }
  /// Shares out `items` in fixed batches, and gives `work` what no one has committed of each, which may be nothing.
  void share_batches(const std::vector<int64_t>& items, int64_t batch,
                     const std::function<void(const std::vector<int64_t>&)>& work);
  /// If the precision is still `auto`, `choose` gives it, with the checks that led to it.
  void settle_precision(const std::function<std::pair<std::string, Document>()>& choose);
  /// The stored result of `work`, which one member completes if there is none, from wherever the last one got to.
  /// `cost` counts what its steps take.
  at::Tensor prepare(const Preparation& work, const Cost& cost);

  /// Links to the clean images of a run on the same canvases, where it can, to save time and space.
  void share_clean_images(const fs::path& run) { sibling_ = run; }
  /// The images are uint8 [items, 3, height, width]. This fills in the items' hashes.
  void commit_batch(std::vector<SavedItem> items, const at::Tensor& clean, const at::Tensor& attacked,
                    const Effort& effort);
  void finish_crafting();

  struct Scored {
    Document results;
    QueryFiles files;
    Document targets = Document::array();  // that they cover
  };
  /// Nothing, unless there are stored results and they are intact.
  std::optional<Scored> scored();
  /// Does nothing if the stored results cover as many targets.
  void commit_results(const Scored& scored);

 private:
  void open(bool alone, bool overwrite, bool restart);
  void reread_record() { record_ = read_run_record(path_); }
  bool has_prepared();
  void complete(const Preparation& work, const Cost& cost);
  bool is_scored() const;
  void read_batch(const fs::path& file, bool check);
  void add(const std::vector<SavedItem>& items, const Effort& effort);
  void write_hashed(const std::string& name, const std::string& bytes);
  void write_record();

  fs::path path_;
  Document record_;
  std::map<int64_t, SavedItem> items_;
  Effort effort_;
  std::optional<fs::path> sibling_;
  LockFile lock_;  // last, since taking it opens the run
};

}  // namespace misrank
