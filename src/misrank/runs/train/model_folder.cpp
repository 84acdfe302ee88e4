#include "misrank/runs/train/model_folder.h"

#include <ATen/ATen.h>

#include "misrank/io/safetensors.h"

namespace misrank {
namespace {

constexpr const char* whitening_file = "whitening.safetensors";

bool holds_weights(const std::string& name) {
  return name == "weights" || name == "whitening" || name.ends_with(".safetensors") || name.ends_with(".bin") ||
         name.ends_with(".index.json");
}

}  // namespace

ModelContents ModelContents::of(const OpenedModel& model) {
  const ModelFiles& files = model.files();
  ModelContents contents{model.read_weights(), model.blueprint().implied};
  contents.description.update(files.description().json());
  contents.description.erase("whitening");
  if (files.uses("open_clip_config.json")) contents.weights_file = "open_clip_model.safetensors";
  for (const auto& [name, path] : files.used()) {
    if (!holds_weights(name)) contents.copies[name] = path;
  }
  if (model.stages().whitening_mean.defined()) {
    contents.whitening = {{"m", model.stages().whitening_mean}, {"P", model.stages().whitening_projection}};
  }
  return contents;
}

std::vector<std::string> ModelContents::file_names() const {
  std::vector<std::string> names{own_description, weights_file};
  if (!whitening.empty()) names.emplace_back(whitening_file);
  for (const auto& copy : copies) names.push_back(copy.first);
  return names;
}

void ModelContents::write(const fs::path& folder) const {
  Json keys = description;
  keys["weights"] = copies.empty() ? weights_file : ".";
  if (!whitening.empty()) keys["whitening"] = whitening_file;
  std::string text;
  for (const auto& entry : keys.items()) {
    text += fmt::format("{} = {}\n", entry.key(), entry.value().dump());  // JSON's values are TOML's
  }

  fs::create_directories(folder);
  write_file(folder / own_description, text);
  write_safetensors(folder / weights_file, weights, {{"format", "pt"}});
  if (!whitening.empty()) write_safetensors(folder / whitening_file, whitening);
  for (const auto& [name, path] : copies) write_file(folder / name, read_file(path));
}

}  // namespace misrank
