#pragma once

#include <functional>
#include <optional>

#include "misrank/io/files.h"

namespace misrank {

/// A file by which processes, on any machine that shares it, keep out of each other's way. It holds no data, only locks
/// on its bytes, which go when their process does. The last to leave deletes it.
class LockFile {
 public:
  /// Holds a name until it goes.
  class Claim {
   public:
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    explicit operator bool() const { return held_; }

   private:
    friend LockFile;
    Claim(const LockFile& file, int64_t byte, bool wait);

    int descriptor_;
    int64_t byte_;
    bool held_;
  };

  /// Joins any others of that `team`, and refuses to join another's. `enter` runs while no one else joins, leaves or
  /// has the `turn`, and is told whether this is the only member. `leave` runs in the last one.
  LockFile(fs::path path, const std::string& team, const std::function<void(bool alone)>& enter = {},
           std::function<void()> leave = {});
  LockFile(const LockFile&) = delete;
  LockFile& operator=(const LockFile&) = delete;
  ~LockFile();

  /// Waits for the right to change what the file guards.
  Claim turn() const { return {*this, 0, true}; }

  /// Calls `visit` once for each part, while no other member visits that one. It does the part, or finds it done.
  /// Parts that others hold come last, so the work is shared, and that of a member that dies is taken over.
  void share(const std::string& work, int64_t parts, const std::function<void(int64_t part)>& visit) const;

 private:
  /// Whether another process holds any of the bytes from `begin` up to `end`.
  bool is_held(int64_t begin, int64_t end) const;
  void depart() noexcept;

  fs::path path_;
  std::optional<Descriptor> file_;
  std::function<void()> leave_;
};

}  // namespace misrank
