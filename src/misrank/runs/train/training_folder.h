#pragma once

#include "misrank/base/progress.h"
#include "misrank/io/lock_file.h"
#include "misrank/runs/train/model_folder.h"

namespace misrank {

constexpr int training_format = 1;

/// The folder of a model in training, which one process holds at a time.
///
/// training.json is its record. Until it is finished, start/ has the model that training began with, and
/// state.safetensors what has changed since.
class TrainingFolder {
 public:
  /// Starts the training that `record` describes, or continues it. Any other is refused, unless `overwrite`, which also
  /// starts a finished one again.
  TrainingFolder(const fs::path& path, Document record, const ModelContents& start, bool overwrite);

  const Document& record() const { return record_; }
  bool is_finished() const { return record_.contains("files"); }
  fs::path start() const { return path_ / "start"; }

  /// Empty if none was saved.
  Tensors state() const;
  /// After every step, unless saving is slow and would take over a tenth of the time.
  bool is_save_due() const { return seconds_saving_ < 0.05 || unsaved_.seconds() > 10 * seconds_saving_; }
  void save(const Tensors& state);

  /// `results` join the record.
  void finish(const ModelContents& model, const Document& results);

 private:
  std::optional<Document> to_continue(bool overwrite) const;
  void remove_work(const Document& file_names) const;

  fs::path path_;
  LockFile lock_;
  Document record_;
  Stopwatch unsaved_;
  double seconds_saving_ = 0;
};

}  // namespace misrank
