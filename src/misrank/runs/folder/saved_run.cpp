#include "misrank/runs/folder/saved_run.h"

#include <ATen/ATen.h>

#include "misrank/attacks/budget.h"
#include "misrank/base/error.h"
#include "misrank/base/parallel.h"
#include "misrank/io/image.h"
#include "misrank/text/words.h"

namespace misrank {
namespace {

void inspect_images(const fs::path& folder, const SavedItem& item, int64_t levels, Inspection& found) {
  const fs::path attacked_path = folder / item.image();
  const fs::path clean_path = folder / item.clean_image();
  for (const auto& problem :
       {file_problem(attacked_path, item.image_hash), file_problem(clean_path, item.clean_image_hash)}) {
    if (problem) found.problems.push_back(*problem);
  }
  if (!fs::exists(attacked_path) || !fs::exists(clean_path)) return;
  try {
    const at::Tensor attacked = read_image(attacked_path);
    const at::Tensor clean = read_image(clean_path);
    if (attacked.sizes() != clean.sizes()) {
      throw InputError("{}: is not the size of its clean image.", attacked_path.string());
    }
    found.largest_change = largest_change(clean, attacked);
    if (found.largest_change > levels) {
      throw InputError("{}: a pixel changed by {} grey levels, and the budget is {}.", attacked_path.string(),
                       found.largest_change, levels);
    }
  } catch (const InputError& error) {
    found.problems.emplace_back(error.what());
  }
}

void inspect_captions(const SavedItem& item, const WordBudget& budget, Inspection& found) {
  for (size_t i = 0; i < item.captions.size(); ++i) {
    const int64_t changed = words_changed(item.clean_captions[i], item.captions[i]);
    const int64_t allowed = budget.allowed(std::ssize(split_caption(item.clean_captions[i]).words));
    found.most_words_changed = std::max(found.most_words_changed, changed);
    if (changed > allowed) {
      found.problems.push_back(
          fmt::format("annotations.json: caption {} of {} has {} words changed, and the budget is {}.", i + 1,
                      item.image(), changed, allowed));
    }
  }
}

std::string checksum(Document record) {
  record.erase("checksum");
  return hash_bytes(to_text(record));
}

}  // namespace

int64_t largest_change(const at::Tensor& clean, const at::Tensor& attacked) {
  return (at::maximum(attacked, clean) - at::minimum(attacked, clean)).max().item<int64_t>();
}

std::string SavedItem::image() const { return fmt::format("attacked/{:06}.png", index); }
std::string SavedItem::clean_image() const { return fmt::format("clean/{:06}.png", index); }

Document to_document(const SavedItem& item) {
  return {{"index", item.index},
          {"image", item.image()},
          {"clean_image", item.clean_image()},
          {"source", item.source},
          {"caption", item.captions},
          {"clean_caption", item.clean_captions},
          {"label", item.label.empty() ? Document() : Document(item.label)},
          {"image_hash", item.image_hash},
          {"clean_image_hash", item.clean_image_hash}};
}

SavedItem to_saved_item(const Document& entry) {
  SavedItem item{.index = entry.at("index"),
                 .source = entry.at("source"),
                 .captions = entry.at("caption"),
                 .clean_captions = entry.at("clean_caption"),
                 .label = entry.at("label").is_null() ? "" : entry.at("label").get<std::string>(),
                 .image_hash = entry.at("image_hash"),
                 .clean_image_hash = entry.at("clean_image_hash")};
  if (item.captions.size() != item.clean_captions.size()) {
    throw InputError("annotations.json: {} has {} captions for {} clean ones.", item.image(), item.captions.size(),
                     item.clean_captions.size());
  }
  return item;
}

Document read_run_record(const fs::path& folder) {
  const fs::path path = folder / "run.json";
  if (!fs::exists(path)) {
    throw InputError("{}: has no run.json. Name the --out folder of `misrank attack`.", folder.string());
  }
  return read_sealed(path, run_format);
}

void write_sealed(const fs::path& path, Document& record) {
  record["checksum"] = checksum(record);
  write_file(path, to_text(record));
}

Document read_sealed(const fs::path& path, int format) {
  Document record = read_document(path);
  if (!record.contains("format") || !record.contains("checksum")) {
    throw InputError("{}: was not written by misrank. Name another folder.", path.string());
  }
  if (record["format"] != format) {
    throw InputError("{}: has format {}, and this version reads {}. Upgrade misrank.", path.string(),
                     record["format"].dump(), format);
  }
  if (record["checksum"] != checksum(record)) throw InputError("{}: has changed since it was written.", path.string());
  return record;
}

SavedRun::SavedRun(const fs::path& path) : folder(path), record(read_run_record(path)) {
  if (!record.contains("crafted")) {
    throw InputError("{}: the attack has not finished. Run its command again to continue it.", folder.string());
  }
  const fs::path annotations = folder / "annotations.json";
  try {
    for (const Document& entry : read_document(annotations)) items.push_back(to_saved_item(entry));
  } catch (const Json::exception& error) {
    throw InputError("{}: has changed since it was written ({}).", annotations.string(), error.what());
  }
}

std::optional<std::string> file_problem(const fs::path& path, const std::string& hash) {
  if (!fs::is_regular_file(path)) return path.string() + ": is missing.";
  if (hash_file(path) != hash) return path.string() + ": has changed since it was written.";
  return std::nullopt;
}

Inspection inspect(const SavedRun& run) {
  const Document& settings = run.record.at("settings");
  const int64_t levels = settings.at("eps");
  const WordBudget words(settings.at("max-words").get<std::string>());
  std::vector<Inspection> each(run.items.size());
  for_each_index(std::ssize(each), [&](int64_t i) {
    inspect_images(run.folder, run.items[i], levels, each[i]);
    inspect_captions(run.items[i], words, each[i]);
  });

  Inspection all;
  if (const auto problem =
          file_problem(run.folder / "annotations.json", run.record.at("files").at("annotations.json"))) {
    all.problems.push_back(*problem);
  }
  for (const Inspection& one : each) {
    all.largest_change = std::max(all.largest_change, one.largest_change);
    all.most_words_changed = std::max(all.most_words_changed, one.most_words_changed);
    all.problems.insert(all.problems.end(), one.problems.begin(), one.problems.end());
  }
  return all;
}

}  // namespace misrank
