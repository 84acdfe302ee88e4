#include "misrank/runs/score/conditions.h"

#include <unordered_map>

namespace misrank {

Conditions::Conditions(const Dataset& dataset, const SavedRun* run)
    : texts(dataset.captions()), clean_texts(std::ssize(texts)) {
  using Numbers = std::unordered_map<std::string, int64_t>;
  std::unordered_map<uint64_t, int64_t> originals;
  Numbers saved;
  Numbers said;
  Condition original{"clean", {}, {}};
  for (const Item& item : dataset.items) {
    original.images.push_back(originals.try_emplace(item.pixel_hash, original.images.size()).first->second);
  }
  for (const std::string& text : texts)
    original.texts.push_back(said.try_emplace(text, original.texts.size()).first->second);
  all = {original};
  if (run == nullptr) return;
  native = run->record.at("settings").at("canvas") == "native";

  const auto canvas = [&](int64_t item, const std::string& file, const std::string& hash) {
    const auto [known, added] = saved.try_emplace(hash, dataset.items.size() + canvases.size());
    if (added) {
      canvases.push_back({.image = run->folder / file, .hash = hash + (native ? " native" : "")});
      canvas_items.push_back(item);
    }
    return known->second;
  };
  Condition unchanged{"unperturbed", original.images, original.texts};
  Condition changed{"attacked", original.images, original.texts};
  const std::vector<int64_t> starts = dataset.caption_starts();
  for (const SavedItem& item : run->items) {
    unchanged.images[item.index] = canvas(item.index, item.clean_image(), item.clean_image_hash);
    changed.images[item.index] = canvas(item.index, item.image(), item.image_hash);
    for (size_t i = 0; i < item.captions.size(); ++i) {
      const auto [known, added] = said.try_emplace(item.captions[i], texts.size());
      if (added) texts.push_back(item.captions[i]);
      changed.texts[starts[item.index] + i] = known->second;
    }
  }
  all.insert(all.end(), {unchanged, changed});
  if (run->record.at("settings").at("max-words") == "0") return;
  all.push_back({"images_only", changed.images, original.texts});
  all.push_back({"captions_only", unchanged.images, changed.texts});
}

}  // namespace misrank
