#include "misrank/load/weights.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "misrank/io/safetensors.h"
#include "misrank/io/torch_file.h"

namespace misrank {
namespace {

/// Libraries disagree on whether a class token is [width] or [1, 1, width].
at::IntArrayRef without_leading_ones(at::IntArrayRef shape) {
  while (!shape.empty() && shape.front() == 1) shape = shape.slice(1);
  return shape;
}

/// The first of the usual files that is there, or the shards that its index names.
std::vector<fs::path> find_weights(ModelFiles& files) {
  if (const auto& bare = files.checkpoint()) return {*bare};
  const bool open_clip = files.uses("open_clip_config.json");
  for (const std::string name : {open_clip ? "open_clip_model.safetensors" : "model.safetensors",
                                 open_clip ? "open_clip_pytorch_model.bin" : "pytorch_model.bin"}) {
    if (const auto whole = files.find(name)) return {*whole};
    const Config index = files.optional_config(name + ".index.json").section("weight_map");
    std::set<fs::path> shards;
    for (const auto& entry : index.json().items()) {
      const std::string shard = index.text(entry.key());
      if (shard.contains('/')) throw index.invalid(entry.key(), "a plain file name");
      shards.insert(files.require(shard));
    }
    if (!shards.empty()) return {shards.begin(), shards.end()};
  }
  return {files.require(open_clip ? "open_clip_model.safetensors" : "model.safetensors")};
}

}  // namespace

std::unique_ptr<const TensorFile> open_tensors(const fs::path& path) {
  if (path.extension() == ".safetensors") return std::make_unique<SafetensorsFile>(path);
  return std::make_unique<TorchFile>(path);
}

std::vector<std::string> WeightNames::stored(const std::string& name) const {
  if (const std::string scope = std::string(stored_scope) + "."; name.starts_with(scope)) {
    return {name.substr(scope.size())};
  }
  std::string result = "^" + name;
  const auto own = std::ranges::find_if(scoped, [&](const auto& entry) { return name.starts_with(entry.first); });
  for (const auto& [from, to] : own == scoped.end() ? replacements : own->second) {
    if (const size_t at = result.find(from); at != std::string::npos) result.replace(at, from.size(), to);
  }
  std::erase(result, '^');
  const size_t open = result.find('{');
  if (open == std::string::npos) return {result};
  const size_t close = result.find('}');
  std::istringstream parts(result.substr(open + 1, close - open - 1));
  std::vector<std::string> names;
  for (std::string part; std::getline(parts, part, ',');) {
    names.push_back(result.substr(0, open) + part + result.substr(close + 1));
  }
  return names;
}

Weights::Weights(ModelFiles& files)
    : model_(files.name()), settings_(files.checkpoint() ? "the description" : "config.json") {
  for (const fs::path& path : find_weights(files)) files_.push_back(open_tensors(path));
}

const TensorFile* Weights::file_with(const std::string& name) const {
  for (const auto& file : files_) {
    if (file->contains(name)) return file.get();
  }
  return nullptr;
}

const TensorFile& Weights::require(const std::string& name) const {
  if (const TensorFile* file = file_with(name)) return *file;
  throw InputError("{}: the weights lack {}. Check that they and {} are from the same, complete model.", model_, name,
                   settings_);
}

std::vector<int64_t> Weights::shape(const std::string& name, size_t dimensions) const {
  const TensorFile& file = require(name);
  std::vector<int64_t> sizes = file.shape(name);
  while (sizes.size() > dimensions && sizes.front() == 1) sizes.erase(sizes.begin());
  if (sizes.size() != dimensions || std::ranges::contains(sizes, 0)) {
    throw InputError("{}: {} has shape {}, and should have {} dimensions. Check {}.", file.path().string(), name,
                     file.shape(name), dimensions, settings_);
  }
  return sizes;
}

int64_t Weights::count(const std::string& before, const std::string& after) const {
  require(before + "0" + after);
  int64_t found = 1;
  while (contains(fmt::format("{}{}{}", before, found, after))) ++found;
  return found;
}

void Weights::refuse(const std::string& name) const {
  if (contains(name)) {
    throw InputError("{}: has {}, so it is a variant that misrank does not implement. Wrap it from Python.", model_,
                     name);
  }
}

std::vector<std::string> Weights::names() const {
  std::vector<std::string> all;
  for (const auto& file : files_) std::ranges::copy(file->names(), std::back_inserter(all));
  return all;
}

Config Weights::meta() const {
  const Json meta = files_.front()->meta();
  return meta.is_object() ? Config(files_.front()->path().string() + ", meta", std::make_shared<const Json>(meta))
                          : Config();
}

void Weights::check(const std::string& name, at::IntArrayRef shape) const {
  const TensorFile& file = require(name);
  if (!without_leading_ones(shape).equals(without_leading_ones(file.shape(name)))) {
    throw InputError("{}: {} has shape {}, but {} implies {}. Check that both are from the same model.",
                     file.path().string(), name, file.shape(name), settings_, shape.vec());
  }
}

nn::Parameters::Source WeightNames::over(nn::Parameters::Source checkpoint) const {
  return [names = *this, checkpoint = std::move(checkpoint)](const std::string& name, at::IntArrayRef shape) {
    const std::vector<std::string> stored = names.stored(name);
    const bool transposed = shape.size() == 2 && !names.transposed.empty() && name.contains(names.transposed);
    std::vector<int64_t> part_shape = shape.vec();
    part_shape[0] /= std::ssize(stored);
    if (transposed) std::swap(part_shape[0], part_shape[1]);
    std::vector<at::Tensor> parts;
    parts.reserve(stored.size());
    for (const std::string& part : stored) parts.push_back(checkpoint(part, part_shape));
    if (!parts[0].defined()) return at::zeros({}).expand(shape);
    const at::Tensor joined = parts.size() == 1 ? parts[0] : at::cat(parts);
    return transposed ? joined.t() : joined;
  };
}

}  // namespace misrank
