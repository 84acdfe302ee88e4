#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "misrank/io/hub.h"
#include "misrank/load/config.h"

namespace misrank {

/// A folder that has a description of this name is read through it.
constexpr const char* own_description = "misrank.toml";

/// A model's files: in a folder, on the hub, or where a description says. It remembers which were used, for the hash.
class ModelFiles {
 public:
  explicit ModelFiles(std::string name);

  const std::string& name() const { return name_; }
  std::string commit() const { return hub_ ? hub_->commit() : ""; }
  /// Empty unless the model is a TOML file.
  const Config& description() const { return description_; }
  /// Set if a description names one file, and not a folder of them.
  const std::optional<fs::path>& checkpoint() const { return checkpoint_; }
  /// Where the description says that the tokenizer is, or else `usual`, or these files if that is empty.
  ModelFiles& tokenizer(const std::string& usual);

  std::optional<fs::path> find(const std::string& file);
  fs::path require(const std::string& file);
  Config config(const std::string& file) { return Config(require(file)); }
  Config optional_config(const std::string& file);
  /// The file that the description has under `key`, if it is one.
  std::optional<fs::path> described_file(const std::string& key);
  /// Every file found so far, by its name in the model's folder, or by its key in the description.
  const std::map<std::string, fs::path>& used() const { return used_; }
  /// Whether that file has been found.
  bool uses(const std::string& file) const { return used_.contains(file); }

  /// Of the contents of every file found so far, and of the description apart from its paths.
  std::string hash() const;

 private:
  ModelFiles() = default;
  void describe(const fs::path& file);
  /// Goes to the place that the description has under `key`: a path beside it, or a hub name.
  void locate(const Config& description, const fs::path& file, const std::string& key);

  std::string name_;
  fs::path description_file_;
  Config description_;
  fs::path folder_;
  std::optional<HubRepository> hub_;
  std::optional<fs::path> checkpoint_;
  std::unique_ptr<ModelFiles> tokenizer_;
  std::map<std::string, fs::path> used_;
};

}  // namespace misrank
