#include "misrank/load/model_files.h"

#include <fmt/format.h>

#include "misrank/base/error.h"
#include "misrank/text/unicode.h"

namespace misrank {

namespace {

/// With the paths in it that exist made absolute.
Json read_description(const fs::path& file) {
  Json keys = read_toml(file);
  for (const char* key : {"weights", "tokenizer", "whitening"}) {
    if (!keys.contains(key) || !keys[key].is_string() || keys[key].get<std::string>().empty()) continue;
    const fs::path path = fs::absolute(file).parent_path() / expand_home(keys[key]);
    if (fs::exists(path)) keys[key] = fs::absolute(path).string();
  }
  return keys;
}

}  // namespace

void ModelFiles::describe(const fs::path& file) {
  Json keys = read_description(file);
  if (const Json weights = keys.value("weights", Json()); weights.is_string()) {
    const fs::path inner = weights.get<fs::path>() / own_description;
    if (inner.is_absolute() && fs::exists(inner)) {
      keys.erase("weights");
      Json merged = read_description(inner);
      merged.update(keys);
      keys = merged;
    }
  }
  description_file_ = file;
  description_ = Config(file, std::make_shared<const Json>(keys));
  locate(description_, file, "weights");
}

std::optional<fs::path> ModelFiles::described_file(const std::string& key) {
  const fs::path path = description_.text(key);
  if (!path.is_absolute() || !fs::is_regular_file(path)) return std::nullopt;
  return used_[key] = path;
}

ModelFiles::ModelFiles(std::string name) : name_(std::move(name)), folder_(name_) {
  if (fs::is_directory(name_)) {
    if (fs::exists(folder_ / own_description)) describe(folder_ / own_description);
    return;
  }
  if (to_lower(folder_.extension().string()) == ".toml") {
    describe(name_);
    return;
  }
  if (fs::exists(name_)) {
    throw InputError(
        "{}: is a file, and a checkpoint does not say how it is used. Name a folder with config.json, or a TOML "
        "description of it; `misrank list models` shows one.",
        name_);
  }
  if (name_.contains(".py:")) {
    throw InputError("{}: this program runs no Python. Use the Python package's misrank command, .venv/bin/misrank.",
                     name_);
  }
  if (!HubRepository::is_valid_name(name_)) {
    throw InputError("{}: is neither a folder nor a hub name such as timm/resnet50.a1_in1k. Check the path.", name_);
  }
  hub_.emplace(name_);
}

void ModelFiles::locate(const Config& description, const fs::path& file, const std::string& key) {
  const std::string place = description.text(key);
  if (place.empty()) throw description.invalid(key, "a file, a folder or a hub name");
  folder_ = file.parent_path() / expand_home(place);
  if (fs::is_directory(folder_)) return;
  if (fs::exists(folder_)) {
    checkpoint_ = used_[key] = folder_;
    return;
  }
  const std::set<fs::path> extensions{".pth", ".pt", ".bin", ".safetensors", ".ckpt", ".tar", ".gz", ".txt"};
  if (!HubRepository::is_valid_name(place) || extensions.contains(folder_.extension())) {
    throw InputError(
        "{}: its {}, {}, is not there. Put it there, or correct the path, which starts from the description's folder.",
        file.string(), key, folder_.lexically_normal().string());
  }
  hub_.emplace(place);
}

ModelFiles& ModelFiles::tokenizer(const std::string& usual) {
  if (description_.has("tokenizer")) {
    tokenizer_.reset(new ModelFiles());
    tokenizer_->name_ = description_.text("tokenizer");
    tokenizer_->locate(description_, description_file_, "tokenizer");
  } else if (!usual.empty()) {
    tokenizer_ = std::make_unique<ModelFiles>(usual);
  }
  return tokenizer_ ? *tokenizer_ : *this;
}

std::optional<fs::path> ModelFiles::find(const std::string& file) {
  const std::optional<fs::path> path = hub_ ? hub_->find(file) : folder_ / file;
  if (!path || !fs::exists(*path)) return std::nullopt;
  return used_[file] = *path;
}

fs::path ModelFiles::require(const std::string& file) {
  if (const auto path = find(file)) return *path;
  throw InputError("{}: has no {}. {}", name_, file,
                   hub_ ? "Use another model or, if HF_HUB_OFFLINE is set, unset it."
                        : "Save the model there with its processor and tokenizer, using save_pretrained.");
}

Config ModelFiles::optional_config(const std::string& file) {
  const auto path = find(file);
  return path ? Config(*path) : Config();
}

std::string ModelFiles::hash() const {
  std::string listing;
  for (const auto& [file, path] : used_) listing += fmt::format("{} {}\n", file, hash_file(path));
  for (const auto& entry : description_.json().items()) {
    if (entry.key() != "weights" && entry.key() != "tokenizer" && !uses(entry.key())) {
      listing += fmt::format("{} {}\n", entry.key(), entry.value().dump());
    }
  }
  return hash_bytes(tokenizer_ ? listing + tokenizer_->hash() : listing);
}

}  // namespace misrank
