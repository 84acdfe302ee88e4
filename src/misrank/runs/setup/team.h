#pragma once

#include <memory>

#include "misrank/io/lock_file.h"

namespace misrank {

/// The processes that torchrun or srun started for one command, or this one alone. None has a fixed share of the work
/// or waits for another to arrive, so any of them can finish it.
class Team {
 public:
  /// From the launcher's environment variables.
  Team();

  /// For a process that works alone.
  static std::string new_name();

  /// The same in every member, and in no other process that is running.
  std::string name;
  int64_t rank = 0;
  int64_t size = 1;
  int64_t local_rank = 0;  // these two are within this machine
  int64_t local_size = 1;

  /// The cores that this machine's members may use between them, and this one's share.
  int64_t machine_threads() const;
  int64_t own_threads() const;

  /// Whether another member may have written that file, so that --overwrite is not meant for it.
  bool may_have_written(const fs::path& path) const;

  /// Opens a store in `out`, where members pass their work to each other. It goes when the command succeeds. What
  /// an earlier command left there is used only if this one `continues` it: a Python model may have changed unseen.
  void meet_in(const fs::path& out, bool continues = true);
  /// Empty until then, and work passes only through the cache.
  const fs::path& store() const { return store_; }
  /// As `LockFile::share`.
  void share(const std::string& work, int64_t parts, const std::function<void(int64_t part)>& visit) const;

 private:
  fs::file_time_type started_ = fs::file_time_type::clock::now();
  fs::path store_;
  mutable std::shared_ptr<LockFile> meeting_;
};

/// The names of the lock file and the team's store in a command's folder.
constexpr const char* lock_name = ".misrank-lock";
constexpr const char* store_name = ".misrank-shared";

/// Whether that is a lock, a team's store or a partly written file, which an interrupted command leaves behind.
bool is_scratch(const fs::path& path);

}  // namespace misrank
