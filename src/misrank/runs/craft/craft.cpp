#include "misrank/runs/craft/craft.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "misrank/attacks/crafter.h"
#include "misrank/attacks/ranking/objective.h"
#include "misrank/base/device.h"
#include "misrank/base/process.h"
#include "misrank/base/progress.h"
#include "misrank/data/tasks.h"
#include "misrank/io/safetensors.h"
#include "misrank/runs/craft/crafting_models.h"
#include "misrank/runs/craft/ranking_problems.h"
#include "misrank/runs/encode/embedding_table.h"
#include "misrank/runs/folder/record.h"
#include "misrank/text/words.h"

namespace misrank {
namespace {

std::vector<Caption> captions_of(const Job& job, int64_t item) {
  std::vector<Caption> captions;
  for (const std::string& text : job.dataset.items[item].captions) {
    captions.push_back(split_caption(text));
    if (job.paraphrases.contains(text)) captions.back().paraphrases = job.paraphrases.at(text);
  }
  return captions;
}

/// One item on the attack's canvas.
at::Tensor canvas_of(const Job& job, int64_t item) { return job.canvas()(job.dataset.items[item].read()); }

CraftingSources sources_of(const Job& job) {
  CraftingSources sources{
      .surrogates = {}, .masked = job.masked, .towers = towers_for(job.plan, job.dataset.has_captions())};
  if (job.plan.info->runs_models) sources.surrogates = job.surrogates;
  if (job.judges && job.plan.info->uses_soft_captions) sources.causal = job.judges->fluency;
  return sources;
}

/// As scoring has them, so they are worked out once.
at::Tensor gallery_rows(const Dataset& dataset, const ModelSource& model, const Machine& machine, Side side) {
  constexpr int64_t most = 100'000;  // a larger gallery is sampled evenly, so that it need not fit in memory
  Encoder encoder(model, machine);
  at::Tensor rows =
      side == Side::captions ? at::arange(dataset.caption_starts().back()) : at::tensor(gallery_items(dataset));
  rows = rows.slice(0, 0, INT64_MAX, (rows.size(0) + most - 1) / most).contiguous();
  return clean_table(encoder, model, dataset, side)[at::IntArrayRef(rows.const_data_ptr<int64_t>(), rows.size(0))];
}

Corpus corpus_of(const Job& job, const Machine& machine) {
  std::vector<int64_t> never_queries;
  for (int64_t item = 0; item < std::ssize(job.dataset.items); ++item) {
    if (job.dataset.items[item].role == Role::gallery) never_queries.push_back(item);
  }
  return {.size = std::ssize(job.dataset.items),
          .image = [&job](int64_t item) { return to_unit_range(canvas_of(job, item)); },
          .captions = [&job](int64_t item) { return captions_of(job, item); },
          .alike = items_alike(job.dataset),
          .never_queries = never_queries,
          .queries = job.items,
          .gallery = [&](size_t surrogate,
                         Side side) { return gallery_rows(job.dataset, job.surrogates[surrogate], machine, side); },
          .native = job.native_side.has_value(),
          .start = job.start};
}

/// A run keeps the precision that it began with.
CraftingModels load_models(const Job& job, const Corpus& corpus, const Machine& machine, RunFolder& folder) {
  const CraftingSources sources = sources_of(job);
  std::optional<CraftingModels> chosen;
  folder.settle_precision([&] {
    const CraftingModels& models = chosen.emplace(sources.load_automatically(machine, job.plan, corpus));
    return std::pair(std::string(nn::to_string(models.precision)), models.checks);
  });
  if (chosen) return *std::move(chosen);
  const std::string name = folder.record().at("settings").at("precision");
  const nn::Precision precision = nn::parse_precision(name).value_or(machine.crafting.precision);
  machine.require(precision, fmt::format("--out {} began in {}", folder.path().string(), name));
  return sources.load(machine, precision);
}

Batch batch_of(const Job& job, const std::vector<int64_t>& items, const at::Tensor& clean) {
  Batch batch{.images = to_unit_range(clean), .queries = {}};
  for (const int64_t item : items) batch.queries.push_back({item, captions_of(job, item), Random(job.seed, item)});
  return batch;
}

void craft_batch(const Job& job, const std::vector<int64_t>& items, const at::Tensor& clean, Crafter& crafter,
                 RunFolder& folder, const std::function<void(double)>& report) {
  const Stopwatch stopwatch;
  Batch batch = batch_of(job, items, clean);
  batch.report = report;
  const Crafted crafted = crafter.craft(batch);

  std::vector<SavedItem> saved(items.size());
  for (size_t i = 0; i < items.size(); ++i) saved[i] = job.to_save(items[i], crafted.captions[i]);
  folder.commit_batch(saved, clean, crafted.images,
                      {crafted.cost, stopwatch.seconds(), std::ranges::count(batch.queries, true, &Query::stalled)});
}

void craft_batches(const Job& job, const Machine& machine, Crafter& crafter, RunFolder& folder) {
  Progress progress("Attacking", static_cast<double>(job.items.size()), static_cast<double>(folder.items_done()));
  const int64_t batch =
      machine.batch_for(job.plan, job.surrogates.empty() ? job.canvas() : job.surrogates.front().preprocessing);
  ShrinkingParts parts;
  folder.share_batches(job.items, batch, [&](const std::vector<int64_t>& missing) {
    for (const ImageGroup& group : read_images(job.dataset.items_at(missing), job.canvas(), machine.most_pixels)) {
      parts.run(std::ssize(group.places), [&](int64_t first, int64_t count) {
        std::vector<int64_t> items(count);
        for (int64_t i = 0; i < count; ++i) items[i] = missing[group.places[first + i]];
        const auto report = [&](double share) {
          progress.update(static_cast<double>(folder.items_done()) + share * static_cast<double>(count));
        };
        craft_batch(job, items, group.images.narrow(0, first, count), crafter, folder, report);
        report(0);
      });
    }
  });
}

}  // namespace

std::string rehearse(const Job& job, Machine machine) {
  if (!machine.crafting.device.is_cpu()) {  // a GPU's sums have no fixed order
    machine.crafting = {.precision = std::min(machine.crafting.precision, nn::native_precision(c10::kCPU))};
  }
  const CraftingModels models = sources_of(job).load(machine, machine.crafting.precision);
  Crafter crafter(job.plan, models.surrogates, corpus_of(job, machine), models.languages, job.seed);
  Batch batch = batch_of(job, {job.items.front()}, canvas_of(job, job.items.front()).unsqueeze(0));
  const RestoreThreads threads(1);  // so that rounding does not depend on --threads
  const Crafted crafted = crafter.craft(batch);
  return hash_bytes(fmt::format("{} {}", hash_values(crafted.images), crafted.captions));
}

double craft(const Job& job, const Machine& machine, RunFolder& folder) {
  const auto total = static_cast<double>(job.items.size());
  const auto done = static_cast<double>(
      std::ranges::count_if(job.items, [&](int64_t item) { return folder.is_crafted() || folder.has_item(item); }));
  if (done > 0) {
    notice(fmt::format("Continuing {}: {} of {} images are already attacked.", folder.path().string(), done, total));
  }
  if (done == total) return 0;

  const Stopwatch loading;
  Corpus corpus = corpus_of(job, machine);
  if (get_ranking_metric(job.plan) != nullptr) corpus.ranking_problem = make_ranking_problems(job, machine);
  const CraftingModels models = load_models(job, corpus, machine, folder);
  if (sources_of(job).has_precision()) {
    notice(fmt::format("Crafting in {} on {}", nn::to_string(models.precision), machine.crafting.device.str()));
  }
  double seconds_preparing = 0;
  Crafter crafter(job.plan, models.surrogates, corpus, models.languages, job.seed,
                  [&](const Preparation& work, const Cost& cost) {
                    const Stopwatch preparing;
                    at::Tensor prepared = folder.prepare(work, cost);
                    seconds_preparing = preparing.seconds();
                    return prepared;
                  });
  const double seconds_loading = loading.seconds() - seconds_preparing;
  craft_batches(job, machine, crafter, folder);
  return seconds_loading;
}

}  // namespace misrank
