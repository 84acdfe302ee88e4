#include "misrank/runs/train/training_folder.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <utility>

#include "misrank/io/safetensors.h"
#include "misrank/runs/folder/record.h"
#include "misrank/runs/setup/output.h"
#include "misrank/runs/setup/team.h"

namespace misrank {
namespace {

constexpr const char* record_file = "training.json";
constexpr const char* state_file = "state.safetensors";

std::optional<Document> read_record(const fs::path& folder) {
  if (!fs::exists(folder / record_file)) return std::nullopt;
  return read_sealed(folder / record_file, training_format);
}

}  // namespace

TrainingFolder::TrainingFolder(const fs::path& path, Document record, const ModelContents& start, bool overwrite)
    : path_(create_output(path)), lock_(path_ / lock_name, Team::new_name()), record_(std::move(record)) {
  AtomicFile::remove_leftovers(path_);
  record_["file_names"] = start.file_names();
  if (const auto stored = to_continue(overwrite)) {
    record_ = *stored;
  } else {
    // Only what a record names is ours to delete.
    const std::optional<Document> other = read_record(path_);
    const Document ours = other ? other->at("file_names") : Document::array();
    for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
      if (is_scratch(entry)) continue;
      const std::string name = entry.path().filename();
      const auto among = [&](const Document& names) {
        return std::find(names.begin(), names.end(), name) != names.end();
      };
      const bool work = name == "start" || name == state_file || name == record_file;
      const bool in_the_way = !among(ours) && (among(record_["file_names"]) || (work && !other));
      if (in_the_way || (!other && !overwrite)) {
        throw InputError("--out {}: already holds {}, which is not a training's. Name a new or empty folder.",
                         path_.string(), name);
      }
    }
    remove_work(ours);
    for (const std::string name : ours) fs::remove(path_ / fs::path(name).filename());
    write_sealed(path_ / record_file, record_);
  }
  if (is_finished()) {
    remove_work(record_.at("file_names"));
  } else {
    unsaved_ = {};
    start.write(this->start());
    seconds_saving_ = std::exchange(unsaved_, {}).seconds();
  }
}

std::optional<Document> TrainingFolder::to_continue(bool overwrite) const {
  std::optional<Document> stored = read_record(path_);
  if (!stored) return stored;
  std::vector<std::string> found = differences(*stored, record_);
  const Document files = stored->value("files", Document::object());
  for (const auto& [name, hash] : files.items()) {
    if (const auto problem = file_problem(path_ / name, hash)) found.push_back(problem->substr(0, problem->size() - 1));
  }
  if (overwrite && (!found.empty() || stored->contains("files"))) return std::nullopt;
  if (found.empty()) return stored;
  throw InputError("--out {}: holds another training: {}. Choose another --out, or replace it with --overwrite.",
                   path_.string(), fmt::join(found, "; "));
}

Tensors TrainingFolder::state() const {
  Tensors state;
  if (!fs::exists(path_ / state_file)) return state;
  const SafetensorsFile file(path_ / state_file);
  for (const std::string& name : file.names()) state[name] = file.read(name);
  return state;
}

void TrainingFolder::save(const Tensors& state) {
  unsaved_ = {};
  write_safetensors(path_ / state_file, state);
  seconds_saving_ = std::exchange(unsaved_, {}).seconds();
}

void TrainingFolder::finish(const ModelContents& model, const Document& results) {
  model.write(path_);
  record_.update(results);
  for (const std::string& name : model.file_names()) record_["files"][name] = hash_file(path_ / name);
  write_sealed(path_ / record_file, record_);
  remove_work(record_.at("file_names"));
}

void TrainingFolder::remove_work(const Document& file_names) const {
  fs::remove(path_ / state_file);
  if (!fs::is_directory(start()) || fs::is_symlink(start())) return;
  AtomicFile::remove_leftovers(start());
  for (const std::string name : file_names) fs::remove(start() / fs::path(name).filename());
  std::error_code not_empty;
  fs::remove(start(), not_empty);
}

}  // namespace misrank
