#include "misrank/runs/audit/suite.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "misrank/base/error.h"
#include "misrank/runs/audit/warm_start.h"
#include "misrank/runs/craft/craft.h"
#include "misrank/runs/folder/record.h"
#include "misrank/runs/score/results.h"
#include "misrank/runs/score/scorer.h"
#include "misrank/runs/setup/output.h"

namespace misrank {

Suite::Suite(const Options& options, const Job& job, const std::vector<Task>& tasks, const Machine& machine,
             std::vector<int64_t> levels, int64_t generation)
    : options_(options),
      machine_(machine),
      job_(job),
      tasks_(tasks),
      levels_(std::move(levels)),
      generation_(generation) {}

Job Suite::make_job(const Subject& subject) const {
  Job job = job_;
  job.surrogates = {subject.model};
  job.scoring.defence = subject.defence;
  return job;
}

void Suite::check_gradients(Subject& subject) const {
  constexpr size_t image_count = 3;
  const ModelSource& model = subject.model;
  const bool of_class_scores = !job_.dataset.has_gallery();
  std::vector<at::Tensor> images;
  for (size_t i = 0; i < std::min(image_count, job_.items.size()); ++i) {
    images.push_back(to_unit_range(model.preprocessing(job_.dataset.items[job_.items[i]].read())));
  }
  const nn::Execution execution{.precision = nn::Precision::fp32, .device = machine_.scoring.device};
  try {
    model.require_gradients(of_class_scores);
    subject.gradient_check = check_finite_differences(model.load(execution, {.texts = false}), images, of_class_scores,
                                                      !model.random_function.empty());
  } catch (const GradientError& error) {
    subject.gradient_failure = error.what();
  }
}

Trial Suite::score(Subject& subject, const std::string& run, QueryFiles* files) const {
  const SavedRun saved(fs::path(options_.out) / run);
  const Document& settings = saved.record.at("settings");
  Trial trial{.attack = settings.at("attack"),
              .objective = settings.at("set").value("objective", ""),
              .levels = settings.at("eps"),
              .run = run,
              .annotations_hash = saved.record.at("files").at("annotations.json"),
              .images = std::ssize(saved.items),
              .stalled = saved.record.at("crafted").at("stalled"),
              .standings = {},
              .results = start_results(saved)};
  const Stopwatch scoring;
  Scorer scorer(job_.dataset, saved, make_job(subject).scoring, machine_);
  const std::vector<Ranked> ranked = scorer.score(subject.model, "surrogate");
  trial.results["scores"] = scorer.scores();
  trial.results["cost"]["seconds"] = describe_seconds(saved, 0, scoring.seconds());
  if (files != nullptr) *files = scorer.files();

  // The first run has every query. A later one lacks some, and any protocol that only they have answers for.
  if (subject.controls.empty()) subject.controls = ranked;
  for (const Task& task : tasks_) trial.standings.emplace_back(task.rows.size());
  for (size_t i = 0; i < ranked.size(); ++i) {
    const Task& task = scorer.tasks()[i];
    const auto whole = std::ranges::find(tasks_, task.full_name(), &Task::full_name);
    for (size_t query = 0; query < task.rows.size(); ++query) {
      const auto index = std::ranges::lower_bound(whole->rows, task.rows[query]) - whole->rows.begin();
      trial.standings[whole - tasks_.begin()][index] = ranked[i].conditions[Conditions::attacked][query];
    }
  }
  return trial;
}

Trial Suite::run(Subject& subject, const RunSpec& spec) {
  const AuditStage& stage = spec.stage;
  const Task& task = tasks_[stage.task];
  const std::string stage_name = stage.get_name(tasks_);
  const fs::path output_directory = options_.out;
  Job job = make_job(subject);
  job.plan = stage.make_plan(subject, job.dataset, task, spec.levels);
  if (!spec.queries.empty()) {
    job.items.resize(spec.queries.size());
    std::ranges::transform(spec.queries, job.items.begin(), [&](int64_t query) { return task.images[query]; });
  }
  const WarmStart warm_start(subject, stage, stage_name, task,
                             spec.name_suffix.empty() ? spec.queries : std::vector<int64_t>());
  job.start = [&](int64_t item) {
    return spec.starts_clean ? to_unit_range(job.canvas()(job.dataset.items[item].read()))
                             : warm_start.read_start(output_directory, item, spec.levels);
  };
  progress_.begin_stage(fmt::format("{}: {}{} at {}/255 on {} images", subject.name(), stage.attack,
                                    stage.has_objective() ? fmt::format(" for {}", stage.metric->heading) : "",
                                    spec.levels, job.items.size()),
                        stage.typical_passes * static_cast<double>(job.items.size()), pending_work_);

  // A run is made again if anything here differs, as when a model's gradient has been repaired since.
  Document record = describe_run(options_, job, machine_);
  const bool is_fast = stage.is_screening || stage.is_transfer();
  record["settings"].update({{"precision", is_fast ? options_.precision : nn::to_string(machine_.scoring.precision)},
                             {"generation", generation_},
                             {"queries", "those with hash " + hash_bytes(fmt::format("{}", job.items))},
                             {"starts", "those with hash " + warm_start.compute_hash()},
                             {"gradient-check", subject.gradient_check.passed() ? "passed" : "failed"}});

  // The audit's own record has guarded the folder. Nothing tells whether a random model has changed.
  const std::string run = fmt::format("{}/{}{},eps={}", subject.folder, stage_name, spec.name_suffix, spec.levels);
  RunFolder folder(output_directory / run, record, machine_.team, true, job.plan.adaptation.random_model);
  if (!subject.trials.empty()) folder.share_clean_images(output_directory / subject.trials.front().run);
  const double seconds_loading = craft(job, machine_, folder);
  folder.finish_crafting();

  QueryFiles files;
  Trial trial = score(subject, run, &files);
  trial.stage = stage_name;
  if (!job.plan.info->takes_gradients) trial.kind = Trial::Kind::gradient_free;
  trial.results["cost"]["seconds"]["load"] = seconds_loading;
  folder.commit_results({trial.results, files});
  runs_.insert(run);
  return trial;
}

std::optional<Trial> Suite::try_run(Subject& subject, const RunSpec& spec, std::string& failure) {
  if (!failure.empty() && (spec.stage.attack == "margin" || spec.stage.is_transfer())) return std::nullopt;
  try {
    return run(subject, spec);
  } catch (const GradientError& error) {
    failure = error.what();
    return std::nullopt;
  }
}

std::optional<Trial> Suite::transfer(Subject& subject, Subject& source, RunSpec spec) {
  if (!job_.dataset.has_gallery()) {  // sink needs embeddings and a gallery
    spec.stage = {.attack = "margin", .metric = find_metric("map"), .is_screening = true, .typical_passes = 30};
  }
  spec.name_suffix = ",for=" + plain_name(subject.folder);
  std::string failure = source.gradient_failure;  // the run counts in none of the source's scores
  const std::optional<Trial> crafted = try_run(source, spec, failure);
  if (!crafted) return std::nullopt;
  Trial trial = score(subject, crafted->run);
  trial.attack += " from " + (subject.model.hash == source.model.hash ? "the undefended model" : source.name());
  trial.kind = Trial::Kind::transferred;
  return trial;
}

double Suite::estimate_pending_work(const Subject& subject, const std::vector<AuditStage>& stages, size_t stage,
                                    size_t budget) const {
  constexpr double survival = 0.5;  // a guess at the fraction of the work that remains when the budget doubles
  const Standings worst = subject.worst(levels_[budget]);
  double whole_budget = 0;
  double pending = 0;
  for (size_t i = 0; i < stages.size(); ++i) {
    // Until the first run is scored, nothing says which queries will need the other stages.
    const size_t query_count = !worst.empty() ? stages[i].select_queries(subject, tasks_[stages[i].task], worst).size()
                               : i == stage   ? job_.items.size()
                                              : 0;
    const double work = stages[i].typical_passes * static_cast<double>(query_count);
    whole_budget += work;
    pending += i > stage ? work : 0;
  }
  for (size_t later = budget + 1; later < levels_.size(); ++later) pending += whole_budget *= survival;
  const double per_subject = (progress_.get_started_work() + pending) / static_cast<double>(started_subject_count_);
  return pending + per_subject * static_cast<double>(subject_count_ - started_subject_count_);
}

void Suite::attack(Subject& subject, Subject* undefended) {
  ++started_subject_count_;
  const std::vector<AuditStage> stages =
      plan_stages(subject.model, job_.dataset, tasks_, options_.quick, undefended != nullptr);
  for (size_t budget = 0; budget < levels_.size(); ++budget) {
    for (size_t i = 0; i < stages.size(); ++i) {
      RunSpec spec{stages[i], levels_[budget], {}};
      if (!subject.trials.empty()) {
        spec.queries = stages[i].select_queries(subject, tasks_[stages[i].task], subject.worst(spec.levels));
        if (spec.queries.empty()) continue;
      }
      pending_work_ = estimate_pending_work(subject, stages, i, budget);
      std::optional<Trial> trial = stages[i].is_transfer() ? transfer(subject, *undefended, spec)
                                                           : try_run(subject, spec, subject.gradient_failure);
      if (trial) subject.trials.push_back(*std::move(trial));
    }
  }
  attack_at_huge_budget(subject);
}

void Suite::attack_at_huge_budget(Subject& subject) {
  constexpr size_t max_query_count = 16;
  AuditStage stage = plan_stages(subject.model, job_.dataset, tasks_, /*quick=*/true, false).front();
  stage.attacks_reranked_order = true;
  RunSpec spec{.stage = stage, .levels = huge_levels, .queries = {}, .name_suffix = ",check", .starts_clean = true};
  const Standings worst = subject.worst(levels_.back(), Trial::Kind::white_box);
  if (levels_.back() >= huge_levels || spec.stage.select_queries(subject, tasks_.front(), worst).empty()) return;
  spec.queries = spec.stage.select_queries(subject, tasks_.front(), subject.unperturbed());
  spec.queries.resize(std::min(spec.queries.size(), max_query_count));
  std::string failure = subject.gradient_failure;  // one at this budget alone spoils no score
  subject.huge = try_run(subject, spec, failure);
}

void Suite::attack_all(std::vector<Subject>& subjects) {
  subject_count_ = subjects.size();
  for (Subject& undefended : subjects) {
    if (undefended.defence) continue;
    check_gradients(undefended);
    attack(undefended, nullptr);
    for (Subject& subject : subjects) {
      if (!subject.defence || subject.model.hash != undefended.model.hash) continue;
      subject.gradient_check = undefended.gradient_check;
      subject.gradient_failure = undefended.gradient_failure;
      attack(subject, &undefended);
    }
  }

  // Images transfer best at the largest budget.
  pending_work_ = 0;
  const std::vector<AuditStage> stages =
      plan_stages(subjects.front().model, job_.dataset, tasks_, options_.quick, /*has_transfer=*/true);
  const AuditStage& stage = *std::ranges::find_if(stages, &AuditStage::is_transfer);
  for (Subject& subject : subjects) {
    const Standings worst = subject.worst(levels_.back(), Trial::Kind::white_box);
    const RunSpec spec{stage, levels_.back(), stage.select_queries(subject, tasks_.front(), worst)};
    for (Subject& other : subjects) {
      if (other.defence || other.model.hash == subject.model.hash || spec.queries.empty()) continue;
      if (std::optional<Trial> trial = transfer(subject, other, spec)) subject.borrowed.push_back(*std::move(trial));
    }
  }
}

}  // namespace misrank
