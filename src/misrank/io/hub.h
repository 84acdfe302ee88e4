#pragma once

#include <optional>
#include <string>

#include "misrank/io/files.h"

namespace misrank {

/// One model on the Hugging Face hub, kept in the cache that its Python client uses. All files come from one commit:
/// the cached one if there is any, so a cached model needs no network and never changes by itself.
class HubRepository {
 public:
  static bool is_valid_name(const std::string& name);

  explicit HubRepository(std::string name);

  /// The file's place in the cache, downloaded if need be, or nothing if the repository has no such file.
  std::optional<fs::path> find(const std::string& file);
  /// Known once a file has been found.
  const std::string& commit() const { return commit_; }

 private:
  struct Remote {
    std::string url;
    std::string commit;
    std::string etag;
    std::optional<double> size;
  };

  std::optional<Remote> ask(const std::string& file);
  void download(const Remote& remote, const std::string& file, const fs::path& blob) const;

  std::string name_;
  fs::path folder_;
  std::string commit_;
};

}  // namespace misrank
