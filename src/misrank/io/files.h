#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace misrank {

namespace fs = std::filesystem;

/// Whether that is a full disk or a used-up quota.
bool is_full(std::error_code error);

/// An open file or folder, closed when this goes.
class Descriptor {
 public:
  /// `flags` are those of open(2). Failure is an InputError that names the path.
  Descriptor(const fs::path& path, int flags);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

std::string read_file(const fs::path& path);
/// The contents of a gzip file.
std::string read_gzip(const fs::path& path);
/// The lines of a UTF-8 file, without their ends or a byte-order mark.
std::vector<std::string> read_lines(const fs::path& path);

/// A file that is written under a temporary name, and appears whole or not at all.
class AtomicFile {
 public:
  explicit AtomicFile(fs::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void append(std::string_view bytes);
  void commit();

  /// Whether `path` is such a temporary file, which a killed process leaves behind.
  static bool is_leftover(const fs::path& path);
  /// Deletes those in `folder` that were to become `name`, or all of them. No one may be writing them.
  static void remove_leftovers(const fs::path& folder, const std::string& name = "");

 private:
  fs::path path_;
  fs::path temporary_;
  Descriptor file_;
};

void write_file(const fs::path& path, std::string_view bytes);

/// Every file below `root` that is not hidden, sorted, and relative to it.
std::vector<fs::path> find_files(const fs::path& root);

/// Whether `path` is `folder` or lies below it, with links resolved.
bool is_inside(const fs::path& path, const fs::path& folder);

/// An environment variable, unless it is unset or empty.
std::optional<std::string> environment(const char* name);

/// With a leading ~/ as the home folder.
fs::path expand_home(const std::string& path);
/// A path from the environment, with a leading ~ expanded.
fs::path environment_path(const char* name, const fs::path& fallback);

/// $XDG_CACHE_HOME, or ~/.cache.
fs::path user_cache();

/// 128 bits of XXH3, in hexadecimal. They notice change; they are no defence against forgery.
std::string hash_bytes(std::string_view bytes);
std::string hash_file(const fs::path& path);

/// `hash_bytes` of a text that comes in pieces.
class Hasher {
 public:
  Hasher();
  void operator+=(std::string_view bytes);
  std::string hash() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace misrank
