#include "misrank/runs/folder/run_folder.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "misrank/base/error.h"
#include "misrank/base/parallel.h"
#include "misrank/base/progress.h"
#include "misrank/io/image.h"
#include "misrank/io/safetensors.h"
#include "misrank/runs/folder/record.h"
#include "misrank/runs/setup/output.h"

namespace misrank {
namespace {

constexpr std::array own_files{"results.json", "ranks.csv", "annotations.json", examples_file};
constexpr const char* prepared_file = "prepared.safetensors";
constexpr const char* preparing_file = ".misrank-preparing";
constexpr std::array own_folders{"batches", "attacked", "clean"};

Document to_document(const Effort& effort) {
  Document cost;
  for (const auto& [name, counter] : cost_counters) cost[name] = effort.cost.*counter;
  return {{"cost", cost}, {"seconds", effort.seconds}, {"stalled", effort.stalled}};
}

Effort to_effort(const Document& document) {
  Effort effort{.cost = {}, .seconds = document.at("seconds"), .stalled = document.at("stalled")};
  for (const auto& [name, counter] : cost_counters) effort.cost.*counter = document.at("cost").at(name);
  return effort;
}

/// Also true of a run whose record is damaged.
bool is_run(const fs::path& path) {
  if (!fs::exists(path / "run.json")) return false;
  return (fs::exists(path / "attacked") && fs::exists(path / "clean")) ||
         read_file(path / "run.json").contains("\"misrank\"");
}

bool is_numbered(const fs::path& path) {
  const std::string stem = path.stem().string();
  return stem.size() >= 6 && stem.find_first_not_of("0123456789") == std::string::npos &&
         (path.extension() == ".png" || path.extension() == ".json");
}

std::string batch_file(int64_t first_item) { return fmt::format("batches/{:06}.json", first_item); }

/// Anything else that the user put there stays.
void remove_numbered(const fs::path& folder) {
  if (!fs::is_directory(folder)) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (!entry.is_directory() && is_numbered(entry)) fs::remove(entry);
  }
}

std::string hash_of(const Preparation::State& state, std::string reached) {
  for (const auto& [name, tensor] : state) reached += name + hash_values(tensor.cpu());
  return hash_bytes(reached);
}

/// The state, and how far it had come. A damaged file is as good as none.
std::optional<std::pair<Preparation::State, Document>> read_preparing(const fs::path& path) {
  try {
    const SafetensorsFile file(path);
    Preparation::State state;
    for (const std::string& name : file.names()) state[name] = file.read(name).clone();
    if (file.metadata("hash") != hash_of(state, file.metadata("reached"))) return std::nullopt;
    return std::pair(std::move(state), Document::parse(file.metadata("reached")));
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

void RunFolder::check_usable(const fs::path& path, bool overwrite) {
  if (path.empty()) throw InputError("--out is empty. Name a folder for the run.");
  if (!fs::exists(path)) return;
  if (!fs::is_directory(path)) throw InputError("--out {}: is a file. Name a new or empty folder.", path.string());
  if (is_run(path)) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    const std::string name = entry.path().filename();
    const bool in_the_way = name == "run.json" || name == prepared_file ||
                            std::ranges::count(own_files, name) + std::ranges::count(own_folders, name) > 0;
    if (is_scratch(entry) || (overwrite && !in_the_way)) continue;
    if (is_run(path)) return;  // another member has just begun it
    throw InputError("--out {}: already holds {}, and is not a run. Name a new or empty folder.", path.string(), name);
  }
}

RunFolder::RunFolder(fs::path path, Document record, const Team& team, bool overwrite, bool restart)
    : path_(create_output(std::move(path))),
      record_(std::move(record)),
      lock_(path_ / lock_name, team.name, [&](bool alone) {
        open(alone, overwrite && alone, restart && alone && !team.may_have_written(path_ / "run.json"));
      }) {}

void RunFolder::open(bool alone, bool overwrite, bool restart) {
  check_usable(path_, overwrite);
  if (const auto stored = to_continue(path_, record_, overwrite); stored && !restart) {
    const Document surrogates = std::exchange(record_, *stored).at("surrogates");
    if (!is_scored()) record_["surrogates"] = surrogates;  // under the names that their scores will have
  } else {
    for (const char* folder : own_folders) remove_numbered(path_ / folder);
    for (const char* file : own_files) fs::remove(path_ / file);
    for (const char* file : {prepared_file, preparing_file}) fs::remove(path_ / file);
  }
  if (alone) {
    record_.erase("batch");
    write_record();
    AtomicFile::remove_leftovers(path_);
    for (const char* folder : own_folders) AtomicFile::remove_leftovers(path_ / folder);
  }
  if (is_crafted()) return;
  for (const char* folder : own_folders) fs::create_directory(path_ / folder);
  for (const fs::directory_entry& entry : fs::directory_iterator(path_ / "batches")) {
    if (is_numbered(entry.path())) read_batch(entry.path(), alone);
  }
}

std::optional<Document> RunFolder::to_continue(const fs::path& path, const Document& record, bool overwrite) {
  if (!is_run(path)) return std::nullopt;
  try {
    Document stored = read_run_record(path);
    const std::vector<std::string> found = differences(stored, record);
    if (!found.empty()) throw InputError("--out {}: holds another run: {}.", path.string(), fmt::join(found, "; "));
    stored["data"] = record.at("data");  // it may have moved
    return stored;
  } catch (const InputError& error) {
    if (overwrite) return std::nullopt;
    throw InputError("{} Choose another --out, or replace the run with --overwrite.", error.what());
  }
}

void RunFolder::read_batch(const fs::path& file, bool check) {
  const Document batch = read_document(file);
  std::vector<SavedItem> items;
  for (const Document& item : batch.at("items")) items.push_back(to_saved_item(item));
  const bool damaged = check && std::ranges::any_of(items, [&](const SavedItem& item) {
                         return file_problem(path_ / item.image(), item.image_hash) ||
                                file_problem(path_ / item.clean_image(), item.clean_image_hash);
                       });
  if (damaged) {
    fs::remove(file);  // so it is crafted again
  } else {
    add(items, to_effort(batch));
  }
}

void RunFolder::share_batches(const std::vector<int64_t>& items, int64_t batch,
                              const std::function<void(const std::vector<int64_t>&)>& work) {
  if (const auto turn = lock_.turn(); turn) {  // all take the first member's size, so that their parts agree
    reread_record();
    if (!is_crafted() && record_.emplace("batch", batch).second) write_record();
    batch = record_.value("batch", batch);
  }
  lock_.share("batches", (std::ssize(items) + batch - 1) / batch, [&](int64_t part) {
    std::vector<int64_t> missing(items.begin() + part * batch,
                                 items.begin() + std::min((part + 1) * batch, std::ssize(items)));
    const auto is_done = [&](int64_t item) { return is_crafted() || has_item(item); };
    if (!std::ranges::all_of(missing, is_done)) {  // another member may have done them
      const auto turn = lock_.turn();
      reread_record();
      for (const int64_t item : missing) {
        if (!is_done(item) && fs::exists(path_ / batch_file(item))) read_batch(path_ / batch_file(item), false);
      }
    }
    std::erase_if(missing, is_done);
    work(missing);
  });
}

void RunFolder::add(const std::vector<SavedItem>& items, const Effort& effort) {
  for (const SavedItem& item : items) items_[item.index] = item;
  effort_.cost += effort.cost;
  effort_.seconds += effort.seconds;
  effort_.stalled += effort.stalled;
}

void RunFolder::settle_precision(const std::function<std::pair<std::string, Document>()>& choose) {
  const auto turn = lock_.turn();
  reread_record();
  if (record_["settings"]["precision"] != "auto") return;
  const auto [precision, checks] = choose();
  record_["settings"]["precision"] = precision;
  record_["precision_checks"] = checks;
  write_record();
}

bool RunFolder::has_prepared() {
  const auto turn = lock_.turn();
  reread_record();
  return !file_problem(path_ / prepared_file, record_.at("files").value(prepared_file, ""));
}

at::Tensor RunFolder::prepare(const Preparation& work, const Cost& cost) {
  lock_.share("preparation", 1, [&](int64_t) {
    if (!has_prepared()) complete(work, cost);
    fs::remove(path_ / preparing_file);
  });
  return SafetensorsFile(path_ / prepared_file).read("prepared").clone();
}

void RunFolder::complete(const Preparation& work, const Cost& cost) {
  Preparation::State state;
  int64_t done = 0;
  Effort earlier;
  if (auto saved = read_preparing(path_ / preparing_file)) {
    state = std::move(saved->first);
    const Document& reached = saved->second;
    done = reached.at("steps");
    earlier = to_effort(reached);
    notice(fmt::format("Continuing {}: {} of {} steps of preparing are done.", path_.string(), done, work.steps));
  }
  const Stopwatch working;
  const auto effort = [&] { return to_document({Cost(earlier.cost) += cost, earlier.seconds + working.seconds()}); };
  double next_save = 0;
  const at::Tensor prepared = work.complete(std::move(state), done, [&](int64_t steps, const Preparation::State& now) {
    if (working.seconds() < next_save) return;
    const Stopwatch saving;
    Document reached = effort();
    reached["steps"] = steps;
    write_safetensors(path_ / preparing_file, now,
                      {{"reached", reached.dump()}, {"hash", hash_of(now, reached.dump())}});
    next_save = working.seconds() + 50 * saving.seconds();  // so saving takes 2% of the time
  });

  const auto turn = lock_.turn();
  reread_record();
  write_safetensors(path_ / prepared_file, {{"prepared", prepared}});
  record_["files"][prepared_file] = hash_file(path_ / prepared_file);
  record_["prepared"] = effort();
  write_record();
}

void RunFolder::commit_batch(std::vector<SavedItem> items, const at::Tensor& clean, const at::Tensor& attacked,
                             const Effort& effort) {
  const auto save = [&](const std::string& name, const at::Tensor& image) {
    const std::string bytes = encode_png(image);
    write_file(path_ / name, bytes);
    return hash_bytes(bytes);
  };
  // Native images often come one at a time, so an item's two files are separate jobs.
  for_each_index(2 * std::ssize(items), [&](int64_t job) {
    const int64_t i = job / 2;
    if (job % 2 == 0) {
      items[i].image_hash = save(items[i].image(), attacked[i]);
      return;
    }
    const std::string name = items[i].clean_image();
    std::error_code unlinked;
    if (sibling_) fs::create_hard_link(*sibling_ / name, path_ / name, unlinked);
    items[i].clean_image_hash = sibling_ && !unlinked ? hash_file(path_ / name) : save(name, clean[i]);
  });
  Document batch = to_document(effort);
  for (const SavedItem& item : items) batch["items"].push_back(to_document(item));
  write_file(path_ / batch_file(items.front().index), to_text(batch));
  add(items, effort);
}

void RunFolder::finish_crafting() {
  const auto turn = lock_.turn();
  reread_record();
  if (!is_crafted()) {
    Document annotations = Document::array();
    for (const auto& [index, item] : items_) annotations.push_back(to_document(item));
    if (record_.contains("prepared")) add({}, to_effort(record_["prepared"]));
    record_.erase("batch");
    record_["crafted"] = to_document(effort_);
    write_hashed("annotations.json", to_text(annotations));
    write_record();
    items_.clear();
  }
  remove_numbered(path_ / "batches");
  std::error_code not_empty;
  fs::remove(path_ / "batches", not_empty);
}

bool RunFolder::is_scored() const {
  const Document& files = record_.at("files");
  return files.contains("results.json") && std::ranges::none_of(own_files, [&](const char* name) {
           return files.contains(name) && file_problem(path_ / name, files.at(name)).has_value();
         });
}

std::optional<RunFolder::Scored> RunFolder::scored() {
  const auto turn = lock_.turn();
  reread_record();
  if (!is_scored()) return std::nullopt;
  Scored found{read_document(path_ / "results.json"), {.ranks = read_file(path_ / "ranks.csv")}, record_.at("targets")};
  if (record_.at("files").contains(examples_file)) found.files.examples = read_document(path_ / examples_file);
  return found;
}

void RunFolder::commit_results(const Scored& scored) {
  const auto turn = lock_.turn();
  reread_record();
  if (is_scored() && record_.at("targets").size() >= scored.targets.size()) return;
  write_hashed("ranks.csv", scored.files.ranks);
  write_hashed(examples_file, to_text(scored.files.examples));
  write_hashed("results.json", to_text(scored.results));
  record_["targets"] = scored.targets;
  write_record();
}

void RunFolder::write_hashed(const std::string& name, const std::string& bytes) {
  write_file(path_ / name, bytes);
  record_["files"][name] = hash_bytes(bytes);
}

void RunFolder::write_record() { write_sealed(path_ / "run.json", record_); }

}  // namespace misrank
