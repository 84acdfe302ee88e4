#include "misrank/runs/audit/audit_results.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "misrank/io/table.h"
#include "misrank/metrics/scores.h"
#include "misrank/runs/score/results.h"

namespace misrank {
namespace {

/// The first trial, and so the smallest budget, that puts a wrong answer first. Null if there is none, or if the query
/// was wrong with no attack.
const Trial* first_to_win(const Subject& subject, size_t task, size_t query) {
  if (subject.controls[task].conditions[Conditions::unperturbed][query].rank != 1) return nullptr;
  const auto found =
      std::ranges::find_if(subject.trials, [&](const Trial& trial) { return trial.standings[task][query].rank > 1; });
  return found == subject.trials.end() ? nullptr : &*found;
}

/// Each attack at this budget, with the Recall@1 or the accuracy that was left after it.
Document describe_trials(const Subject& subject, size_t task, int64_t levels, const Metric& first_metric) {
  Document all = Document::array();
  Standings worst = subject.worst(levels - 1);
  for (const Trial& trial : subject.trials) {
    if (trial.levels != levels) continue;
    worst = worst_of(std::move(worst), trial.standings);
    all.push_back({{"attack", trial.attack},
                   {"objective", trial.objective.empty() ? Document() : Document(trial.objective)},
                   {"images", trial.images},
                   {first_metric.key, average_metric(first_metric, worst[task])},
                   {"run", trial.run}});
  }
  return all;
}

/// A score that was not attacked would overstate robustness.
void keep_only_metric(Document& entry, const Metric& metric) {
  for (const char* key : {"clean", "unperturbed", "attacked", "drop", "success", "interval"}) {
    entry[key] = {{metric.key, entry.at(key).at(metric.key)}};
  }
  for (const char* key : {"precision_by_recall", "threshold", "false_match_rate"}) entry.erase(key);
}

void add_numbers(Document& sums, const Document& more) {
  for (const auto& [key, value] : more.items()) {
    if (value.is_object()) {
      add_numbers(sums[key], value);
    } else if (value.is_number_integer()) {
      sums[key] = sums[key].get<int64_t>() + value.get<int64_t>();
    } else {
      sums[key] = sums[key].get<double>() + value.get<double>();
    }
  }
}

Document make_zero_cost() {
  Document cost;
  for (const auto& [name, counter] : cost_counters) cost[name] = 0;
  cost["seconds"] = {{"load", 0.0}, {"attack", 0.0}, {"score", 0.0}};
  return cost;
}

/// With the baseline, which comes first; with the same model undefended; and with the first model.
Document describe_comparisons(const AuditResults& audit, size_t subject_index, size_t task, int64_t budget,
                              const Document& query_scores, const std::optional<Baseline>& baseline) {
  const Subject& subject = audit.subjects[subject_index];
  const auto get_scores = [&](size_t index) -> const Document& {
    return query_scores.at(index * audit.tasks.size() + task);
  };
  Document all = Document::array();
  const auto add = [&](const char* kind, const Document& reference) {
    all.push_back({{"with", kind},
                   {"model", reference.at("short_name")},
                   {"unperturbed", compare_query_scores(get_scores(subject_index), reference, 0)},
                   {"attacked", compare_query_scores(get_scores(subject_index), reference, budget)}});
  };
  if (baseline) add("baseline", baseline->find_reference(subject, audit.tasks[task]));
  for (size_t index = 0; index < audit.subjects.size(); ++index) {
    const Subject& other = audit.subjects[index];
    if (other.model.hash == subject.model.hash) {
      if (subject.defence && !other.defence) add("undefended", get_scores(index));
    } else if (other.model.hash == audit.subjects.front().model.hash && other.defence == subject.defence) {
      add("model", get_scores(index));
    }
  }
  return all;
}

}  // namespace

Document AuditResults::describe_entry(const Subject& subject, size_t task, int64_t budget) const {
  Document entry = subject.trials.front().results.at("scores").at(task);  // for its heading and its controls
  entry.erase("mean_cosine");
  entry["short_name"] = subject.short_name;
  Ranked ranked = subject.controls[task];
  const std::vector<Ranking>& worst = ranked.conditions[Conditions::attacked] = subject.worst(budget)[task];
  entry["attacked"] = describe_scores(worst, dataset, ranked.threshold);
  add_success_rates(entry, tasks[task], ranked, dataset);
  if (metrics.size() == 1) keep_only_metric(entry, metrics.front());
  entry["attacks"] = describe_trials(subject, task, budget, metrics.front());
  entry["lost"] = Document::array();
  for (size_t query = 0; query < worst.size(); ++query) {
    if (const Trial* trial = first_to_win(subject, task, query); trial != nullptr && trial->levels <= budget) {
      entry["lost"].push_back({{"item", tasks[task].rows[query]}, {"eps", trial->levels}, {"attack", trial->attack}});
    }
  }
  return entry;
}

Document AuditResults::describe_queries() const {
  Document entries = Document::array();
  for (const Subject& subject : subjects) {
    for (size_t task = 0; task < tasks.size(); ++task)
      entries.push_back(describe_query_scores(subject, tasks, task, metrics, levels));
  }
  return entries;
}

Document AuditResults::describe_budget(int64_t budget, const Document& query_scores,
                                       const std::optional<Baseline>& baseline) const {
  Document results{{"format", run_format},
                   {"scores", Document::array()},
                   {"budget", {{"eps", budget}, {"largest_change", 0}, {"max_words", "0"}, {"most_words_changed", 0}}},
                   {"captions", nullptr},
                   {"cost", make_zero_cost()},
                   {"findings", Document::array()}};
  add_skipped(results, dataset.skipped);
  for (size_t index = 0; index < subjects.size(); ++index) {
    const Subject& subject = subjects[index];
    for (size_t task = 0; task < tasks.size(); ++task) {
      Document entry = describe_entry(subject, task, budget);
      entry["comparisons"] = describe_comparisons(*this, index, task, budget, query_scores, baseline);
      results["scores"].push_back(std::move(entry));
    }
    for (const Trial& trial : subject.trials) {
      if (trial.levels > budget) continue;
      if (trial.levels == budget) add_numbers(results["cost"], trial.results.at("cost"));
      Document& largest = results["budget"]["largest_change"];
      largest = std::max(largest, trial.results.at("budget").at("largest_change"));
    }
    for (const Finding& finding : subject.findings) {
      results["findings"].push_back({{"kind", finding.kind},
                                     {"message", subject.name() + ": " + finding.message},
                                     {"model", subject.model.name}});
    }
  }
  return results;
}

std::string AuditResults::list_queries() const {
  std::string text =
      fmt::format("model,defence,task,item,source,lost_at,lost_to,rank_0,rank_{}\n", fmt::join(levels, ",rank_"));
  for (const Subject& subject : subjects) {
    std::vector<Standings> worst{subject.unperturbed()};
    for (const int64_t budget : levels) worst.push_back(subject.worst(budget));
    for (size_t index = 0; index < tasks.size(); ++index) {
      const Task& task = tasks[index];
      for (size_t query = 0; query < task.rows.size(); ++query) {
        const int64_t rank = worst[0][index][query].rank;
        if (rank == 0) continue;
        const Trial* trial = first_to_win(subject, index, query);
        text += fmt::format("{},{},{},{},{},", csv_text(subject.model.name), subject.get_defence_name(),
                            task.full_name(), task.rows[query], csv_text(dataset.items[task.images[query]].source()));
        text += trial != nullptr ? fmt::format("{},{}", trial->levels, trial->attack) : rank > 1 ? "0," : ",";
        for (const Standings& standings : worst) text += fmt::format(",{}", standings[index][query].rank);
        text += '\n';
      }
    }
  }
  return text;
}

}  // namespace misrank
