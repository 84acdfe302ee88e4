// Another tool's output as a run. What is over budget is refused, never clipped: that would score another attack.

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>

#include "misrank/base/error.h"
#include "misrank/base/parallel.h"
#include "misrank/base/progress.h"
#include "misrank/data/tasks.h"
#include "misrank/io/safetensors.h"
#include "misrank/runs/commands.h"
#include "misrank/runs/encode/gallery_embeddings.h"
#include "misrank/runs/folder/record.h"
#include "misrank/runs/import/imported_captions.h"
#include "misrank/runs/import/imported_images.h"
#include "misrank/runs/score/run_steps.h"
#include "misrank/runs/setup/open_data.h"
#include "misrank/runs/setup/open_models.h"
#include "misrank/runs/setup/output.h"

namespace misrank {
namespace {

struct Imported {
  ImportedImages images;
  ImportedCaptions captions;
};

Plan plan_import(const Options& options, const Dataset& dataset) {
  if (!options.attacked && !options.captions) {
    throw InputError("Name the images with --attacked, or the captions with --captions.");
  }
  if (options.attacked && !options.attack.eps) {
    throw InputError("Give the budget that the images were made under, such as --eps 8/255.");
  }
  if (options.captions && !dataset.has_captions()) throw IdleOption("--captions", "the data has no captions");
  if (options.clean && !options.attacked) throw IdleOption("--clean", "there is no --attacked");
  if (options.seed && !options.sample) throw IdleOption("--seed", "there is no --sample");
  static const AttackInfo info{
      .name = "import", .summary = "", .source = "", .runs_models = false, .takes_gradients = false};
  Plan plan;
  plan.info = &info;
  plan.budget = {parse_levels(options.attack.eps.value_or("0")),
                 WordBudget(options.attack.max_words.value_or(options.captions ? "1" : "0"))};
  if (plan.budget.levels > 0 && !options.attacked) throw IdleOption("--eps", "there is no --attacked");
  if (plan.budget.words.any() && !options.captions) throw IdleOption("--max-words", "there is no --captions");
  if (!plan.budget.words.any() && (options.similarity_model || options.fluency_model)) {
    throw IdleOption(options.similarity_model ? "--similarity-model" : "--fluency-model", "no words change");
  }
  return plan;
}

/// Only the command's own thread may ask Python for an image.
at::Tensor pixels_of(const Item& item) { return item.pixels ? item.pixels() : at::Tensor(); }

/// Refuses everything that is missing or over budget at once, and otherwise returns a hash of it all.
std::string check_all(const Imported& imported, const Job& job) {
  constexpr int64_t block = 16;
  const int64_t count = std::ssize(job.items);
  std::vector<std::string> problems(count);
  std::vector<std::string> hashes(count);
  std::atomic<int64_t> respliced = 0;
  Progress progress("Checking the files", static_cast<double>(count));
  for (int64_t first = 0; first < count; first += block) {
    progress.update(static_cast<double>(first));
    std::vector<at::Tensor> pixels(std::min(block, count - first));
    for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = pixels_of(job.dataset.items[job.items[first + i]]);
    for_each_index(std::ssize(pixels), [&](int64_t i) {
      try {
        const auto [clean, attacked] = imported.images.of(job.items[first + i], pixels[i]);
        hashes[first + i] = fmt::format("{} {} {}", hash_values(clean), hash_values(attacked),
                                        imported.captions.of(job.items[first + i], respliced));
      } catch (const InputError& error) {
        problems[first + i] = error.what();
      }
    });
  }
  std::erase(problems, "");
  refuse_problems(problems, count, "queries");
  if (respliced > 0) {
    notice(fmt::format(
        "{} captions had lost their capitals or punctuation, so their new words were spliced into the originals.",
        respliced.load()));
  }
  return hash_bytes(fmt::format("{}", hashes));
}

void copy_all(const Imported& imported, const Job& job, RunFolder& folder) {
  Progress progress("Importing", static_cast<double>(job.items.size()));
  std::atomic<int64_t> respliced = 0;
  double done = 0;
  folder.share_batches(job.items, 1, [&](const std::vector<int64_t>& missing) {
    progress.update(done++);
    for (const int64_t item : missing) {
      const auto [clean, attacked] = imported.images.of(item, pixels_of(job.dataset.items[item]));
      folder.commit_batch({job.to_save(item, imported.captions.of(item, respliced))}, clean.unsqueeze(0),
                          attacked.unsqueeze(0), {});
    }
  });
  folder.finish_crafting();
}

}  // namespace

Document import_run(const Options& options) {
  const Stopwatch opening;
  Machine machine(options);
  Dataset dataset = open_dataset(options);
  Job job(options, plan_import(options, dataset), dataset);
  check_inputs_survive(options, dataset);
  for (const auto& input : {options.attacked, options.clean, options.captions}) {
    if (input && (is_inside(*input, options.out) || is_inside(options.out, *input))) {
      throw InputError("--out {}: overlaps {}, which is being imported. Choose another folder.", options.out, *input);
    }
  }
  RunFolder::check_usable(options.out, options.overwrite);
  check_images(dataset);
  make_tasks(dataset, job.items);  // refuses queries with nothing to find
  job.surrogates = open_models(options.models, options);
  std::vector<ModelSource> targets = open_models(options.targets, options);
  check_targets(targets, job.surrogates, dataset);
  attach_embeddings(options, dataset, machine, {&job.surrogates, &targets});

  const Imported imported{{options, job}, {options, job}};
  const std::string hash = check_all(imported, job);
  if (job.plan.budget.words.any()) job.judges.emplace(options);
  Document record = describe_run(options, job, machine);
  record["settings"]["canvas"] = "imported";
  record["settings"]["attacked"] = "files with hash " + hash;

  const bool restart = options.overwrite && is_finished(options.out, record, targets, true);
  const bool begun = RunFolder::to_continue(options.out, record, options.overwrite).has_value();
  RunFolder folder(options.out, record, machine.team, options.overwrite, restart);
  machine.team.meet_in(options.out, begun && !restart);
  check_same_targets(folder.record(), targets);
  copy_all(imported, job, folder);
  return score_run(job, targets, machine, folder, opening.seconds());
}

}  // namespace misrank
