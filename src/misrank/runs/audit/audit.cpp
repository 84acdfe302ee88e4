#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "misrank/base/error.h"
#include "misrank/runs/audit/audit_folder.h"
#include "misrank/runs/audit/audit_results.h"
#include "misrank/runs/audit/false_robustness.h"
#include "misrank/runs/audit/gate.h"
#include "misrank/runs/audit/suite.h"
#include "misrank/runs/commands.h"
#include "misrank/runs/encode/gallery_embeddings.h"
#include "misrank/runs/folder/record.h"
#include "misrank/runs/setup/open_data.h"
#include "misrank/runs/setup/open_models.h"
#include "misrank/runs/setup/output.h"

namespace misrank {
namespace {

using Defences = std::vector<std::shared_ptr<const Defence>>;

std::vector<int64_t> read_levels(const std::vector<std::string>& texts) {
  if (texts.empty()) return {standard_levels.begin(), standard_levels.end()};
  std::set<int64_t> all;
  for (const std::string& text : texts) {
    const int64_t levels = parse_levels(text);
    if (levels == 0) throw InputError("--eps {}: an audit changes only images. Use 1/255 or more.", text);
    if (!all.insert(levels).second) throw InputError("--eps: {}/255 is given twice. Keep one.", levels);
  }
  return {all.begin(), all.end()};
}

/// Those that were asked for, and then none, which is their baseline.
Defences read_defences(const std::vector<std::string>& texts) {
  Defences all;
  std::set<std::string> seen;
  for (const std::string& text : texts) {
    const auto defence = read_defence("--defence", text);
    if (!defence) continue;
    if (!seen.insert(defence->to_string()).second) throw InputError("--defence: {} is given twice. Keep one.", text);
    all.push_back(defence);
  }
  all.emplace_back();
  return all;
}

Document describe_audit(const Options& options, const Dataset& dataset, const std::vector<ModelSource>& models,
                        const std::vector<int64_t>& levels, const Defences& defences, const Machine& machine) {
  Document names = Document::array();
  for (const auto& defence : defences) {
    if (defence) names.push_back(defence->to_string());
  }
  return {{"format", run_format},
          {"settings",
           {{"suite", suite_version},
            {"quick", options.quick},
            {"eps", levels},
            {"defence", names},
            {"limit", or_null(options.limit)},
            {"sample", or_null(options.sample)},
            {"seed", options.seed.value_or(0)},
            {"false-match-rate", Scoring(options, dataset).describe().at("false-match-rate")},
            {"gallery-embeddings", describe_embeddings(options, machine)},
            {"precision", options.precision}}},
          {"data", describe_data(options, dataset)},
          {"models", describe_all(models)},
          {"command", options.words},
          {"versions", describe_versions()}};
}

/// With the suite's canvas and sample.
Options with_suite_options(Options options) {
  options.canvas = "native";
  options.allows_random_models = true;
  if (!options.limit && !options.sample) options.sample = get_standard_sample(options.quick);
  return options;
}

Document run_audit(Options options) {
  Machine machine(options, true);
  const std::vector<int64_t> levels = read_levels(options.sweep.eps);
  const Defences defences = read_defences(options.sweep.defences);
  Dataset dataset = open_dataset(options);
  if (dataset.is_entailment()) {
    throw InputError("An audit is of searches and classifiers, and this data is for entailment. Use `misrank attack`.");
  }
  dataset.excludes_query_copies = true;
  if (dataset.has_captions()) options.gallery = "relevant";
  const std::vector<Metric> metrics = get_audited_metrics(dataset, options.quick);
  const Gate gate(options, metrics, levels.size());
  check_inputs_survive(options, dataset);
  if (options.baseline && is_inside(*options.baseline, options.out)) {
    throw InputError("--baseline {}: is the --out of this audit, which would replace it. Choose another --out.",
                     *options.baseline);
  }
  check_images(dataset);
  const Job job(options, {}, dataset);
  const std::vector<Task> tasks = make_tasks(dataset, job.items);
  std::vector<ModelSource> models = open_models(options.models, options);
  check_precision(options, models);
  for (const ModelSource& model : models) {
    require_can_score(model, dataset);
    if (machine.team.size > 1 && !model.random_function.empty()) {
      throw InputError("{}: is random, so several processes would not agree on its results. Audit it in one.",
                       model.name);
    }
  }
  attach_embeddings(options, dataset, machine, {&models});

  const Document record = describe_audit(options, dataset, models, levels, defences, machine);
  std::vector<Subject> subjects = make_subjects(models, defences, tasks);
  std::optional<Baseline> baseline;
  if (options.baseline) {
    baseline.emplace(*options.baseline, record, tasks);
    for (const Subject& subject : subjects) {
      for (const Task& task : tasks) baseline->find_reference(subject, task);  // which refuses a mismatch
    }
  }
  gate.require_can_fail(subjects, tasks, baseline);

  AuditFolder folder(options.out, record, machine.team, options.overwrite);
  machine.team.meet_in(options.out);
  Suite suite(options, job, tasks, machine, levels, folder.generation());
  suite.attack_all(subjects);
  for (Subject& subject : subjects) subject.findings = find_false_robustness(subject, levels);

  const AuditResults audit{dataset, tasks, subjects, levels, metrics};
  const Document query_scores = audit.describe_queries();
  Document results = Document::array();
  for (const int64_t budget : levels) results.push_back(audit.describe_budget(budget, query_scores, baseline));
  const Document verdict = gate.evaluate(subjects, results);
  for (Document& budget : results) {
    if (gate.is_set()) budget["gate"] = verdict;
    budget["suite"] = {{"version", suite_version},
                       {"standard", std::ranges::equal(levels, standard_levels) &&
                                        record["settings"]["sample"] == get_standard_sample(options.quick)},
                       {"quick", options.quick}};
  }
  folder.finish({{"queries.csv", audit.list_queries()},
                 {query_scores_file, query_scores.dump()},
                 {"results.json", to_text(results)}},
                suite.get_runs());
  return results;
}

}  // namespace

Document audit(const Options& options) { return run_audit(with_suite_options(options)); }

bool passes_gate(const Document& audit) {
  return !audit.front().contains("gate") || audit.front().at("gate").at("passed").get<bool>();
}

}  // namespace misrank
