#include <fmt/format.h>

#include <algorithm>

#include "misrank/base/error.h"
#include "misrank/base/progress.h"
#include "misrank/data/tasks.h"
#include "misrank/runs/commands.h"
#include "misrank/runs/craft/craft.h"
#include "misrank/runs/craft/ranking_problems.h"
#include "misrank/runs/craft/sweep.h"
#include "misrank/runs/encode/gallery_embeddings.h"
#include "misrank/runs/folder/record.h"
#include "misrank/runs/score/run_steps.h"
#include "misrank/runs/setup/open_data.h"
#include "misrank/runs/setup/open_models.h"
#include "misrank/runs/setup/output.h"

namespace misrank {
namespace {

void announce(const Job& job) {
  const Plan& plan = job.plan;
  std::string text = fmt::format("Attack {}: {} {}, eps {}/255", plan.info->name, job.items.size(),
                                 job.dataset.is_entailment() ? "entailed pairs" : "images", plan.budget.levels);
  if (job.native_side) text += fmt::format(" on the originals, up to {} pixels", *job.native_side);
  if (plan.budget.words.any()) text += fmt::format(", max words {}", plan.budget.words.to_string());
  if (plan.steps > 0) text += fmt::format(", {} steps", plan.steps);
  if (plan.alpha > 0) text += fmt::format(" of {:.3g}/255", plan.alpha * 255);
  notice(text);
}

/// Opens each model once for all the jobs, and returns the targets.
std::vector<ModelSource> open_models_for(std::vector<Job>& jobs, const Options& options, const Machine& machine) {
  const Dataset& dataset = jobs.front().dataset;
  std::vector<ModelSource> surrogates = open_models(options.models, options);
  for (const Job& job : jobs)
    check_attack(job.plan, surrogates, dataset.has_captions(), dataset.kind == Dataset::Kind::classification);
  std::vector<ModelSource> targets = open_models(options.targets, options);
  if (std::ranges::all_of(targets, &ModelSource::wrapped)) check_precision(options, surrogates);
  check_targets(targets, surrogates, dataset);
  const auto scores = [&](const ModelSource& model) { return can_score(model, dataset); };
  if (targets.empty() && std::ranges::none_of(surrogates, scores)) require_can_score(surrogates[0], dataset);
  attach_embeddings(options, dataset, machine, {&surrogates, &targets});

  std::optional<Judges> judges;
  std::optional<ModelSource> masked;
  for (Job& job : jobs) {
    job.surrogates = surrogates;
    check_ranking_objective(job);
    if (!job.plan.budget.words.any()) continue;
    if (!judges) judges.emplace(options);
    job.judges = judges;
    if (!job.plan.info->uses_masked_model) continue;
    if (!masked) {
      require_masked_model(masked.emplace(open_model(options.masked_model.value_or(default_masked_model), options)));
    }
    job.masked = masked;
  }
  return targets;
}

}  // namespace

Document attack(const Options& options) {
  Stopwatch opening;
  Machine machine(options, true);
  Dataset dataset = open_dataset(options);
  const std::vector<Cell> cells = plan_sweep(options, dataset.has_captions());
  const bool is_sweep = !cells.front().name.empty();

  // Every run is checked before any starts.
  check_inputs_survive(options, dataset);
  if (is_sweep) check_sweep_folder(options.out, options.overwrite);
  std::vector<Job> jobs;
  for (const Cell& cell : cells) {
    Job& job = jobs.emplace_back(cell.options, cell.plan, dataset);
    if (cell.options.text_views) {
      job.paraphrases = read_paraphrases(cell.options.text_views.value_or(""), dataset, job.items);
    }
    RunFolder::check_usable(cell.options.out, options.overwrite);
  }
  check_images(dataset);
  for (const Job& job : jobs) make_tasks(dataset, job.items);  // refuses queries with nothing to find
  const std::vector<ModelSource> targets = open_models_for(jobs, options, machine);
  std::vector<Document> records;
  bool restart = options.overwrite;  // a command that has not finished is continued all the same
  bool begun = false;
  for (size_t i = 0; i < jobs.size(); ++i) {
    if (cells[i].options.attack.own) jobs[i].rehearsal = rehearse(jobs[i], machine);
    records.push_back(describe_run(cells[i].options, jobs[i], machine));
    records[i]["settings"]["precision"] = options.precision;  // `auto` stands until crafting begins
    restart &= is_finished(cells[i].options.out, records[i], targets, options.overwrite);
    begun |= RunFolder::to_continue(cells[i].options.out, records[i], options.overwrite).has_value();
  }

  machine.team.meet_in(options.out, begun && !restart);
  Document all = Document::array();
  for (size_t i = 0; i < jobs.size(); ++i, opening = Stopwatch()) {
    if (is_sweep) notice(fmt::format("Run {} of {}: {}", i + 1, jobs.size(), cells[i].options.out));
    RunFolder folder(cells[i].options.out, records[i], machine.team, options.overwrite, restart);
    check_same_targets(folder.record(), targets);
    announce(jobs[i]);
    double seconds_loading = opening.seconds();
    seconds_loading += craft(jobs[i], machine, folder);
    folder.finish_crafting();
    all.push_back(score_run(jobs[i], targets, machine, folder, seconds_loading));
    if (!is_sweep) return all[0];
    all.back()["run"] = {{"name", cells[i].name},
                         {"folder", cells[i].options.out},
                         {"images", jobs[i].items.size()},
                         {"surrogates", options.models.size()}};
  }
  return all;
}

}  // namespace misrank
