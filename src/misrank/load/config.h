#pragma once

#include <memory>
#include <set>
#include <vector>

#include "misrank/base/error.h"
#include "misrank/io/json.h"

namespace misrank {

/// An object in a model's JSON or TOML file. A key that is null counts as absent, and errors name the file and the key.
class Config {
 public:
  /// An empty one.
  Config() : Config({}, std::make_shared<const Json>(Json::object())) {}
  explicit Config(const fs::path& path);
  Config(fs::path path, std::shared_ptr<const Json> object) : path_(std::move(path)), object_(std::move(object)) {}

  bool has(const std::string& key) const {
    asked_->insert(key);
    return object_->contains(key) && !object_->at(key).is_null();
  }
  bool has_section(const std::string& key) const { return has(key) && object_->at(key).is_object(); }
  /// Empty if it is absent.
  Config section(const std::string& key) const;
  const Json& json() const { return *object_; }

  template <typename T>
  T get(const std::string& key, const T& fallback) const {
    if constexpr (std::is_same_v<T, int64_t> || std::is_same_v<T, std::vector<int64_t>>) require_whole(key);
    try {
      return has(key) ? object_->at(key).get<T>() : fallback;
    } catch (const Json::exception&) {
      throw invalid(key, "a value like " + Json(fallback).dump());
    }
  }
  std::string text(const std::string& key, const std::string& fallback = "") const { return get(key, fallback); }
  /// A whole number from 1 to `most`.
  int64_t size(const std::string& key, int64_t fallback, int64_t most = 1 << 24) const;

  /// One of those texts.
  std::string choice(const std::string& key, const std::string& fallback,
                     const std::vector<std::string>& choices) const;

  /// Refuses any value but the one that is implemented, since ignoring it would give wrong results.
  template <typename T>
  void require(const std::string& key, const T& supported) const {
    if (get(key, supported) != supported) throw invalid(key, Json(supported).dump());
  }

  InputError invalid(const std::string& key, const std::string& expected) const;
  /// The keys that neither this nor a copy of it has been asked about.
  std::vector<std::string> unread() const;
  const std::set<std::string>& asked() const { return *asked_; }

 private:
  /// A conversion would drop a fraction without a word.
  void require_whole(const std::string& key) const;

  fs::path path_;
  std::shared_ptr<const Json> object_;
  std::shared_ptr<std::set<std::string>> asked_ = std::make_shared<std::set<std::string>>();
};

}  // namespace misrank
