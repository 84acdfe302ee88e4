#include "misrank/runs/folder/job.h"

#include "misrank/base/error.h"
#include "misrank/data/tasks.h"

namespace misrank {

Job::Job(const Options& options, Plan attack, const Dataset& data)
    : plan(std::move(attack)),
      dataset(data),
      seed(options.seed.value_or(0)),
      items(choose_items(dataset, options.limit, options.sample, seed, true)),
      scoring(options, dataset) {
  // A stored sample continues on the attacked gallery, if that is what it was scored on.
  const fs::path manifest = fs::path(options.out) / "run.json";
  if (scoring.gallery == GalleryMode::relevant && !options.gallery && !options.overwrite && fs::exists(manifest) &&
      read_document(manifest).value("/settings/gallery"_json_pointer, "") == "attacked") {
    scoring.gallery = GalleryMode::attacked;
  }
  const std::string chosen = options.canvas.value_or("model");
  if (chosen != "model" && chosen != "native") throw InputError("--canvas {}: expected model or native.", chosen);
  if (chosen == "native") {
    native_side = options.max_side.value_or(Preprocessing().max_side);
  } else if (options.max_side) {
    throw IdleOption("--max-side", "it is for --canvas native");
  }
}

SavedItem Job::to_save(int64_t item, std::vector<std::string> captions) const {
  const Item& clean = dataset.items[item];
  return {item, clean.source(), std::move(captions), clean.captions, clean.label, {}, {}};
}

}  // namespace misrank
