#include "misrank/runs/audit/comparison.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "misrank/base/error.h"
#include "misrank/metrics/intervals.h"
#include "misrank/runs/audit/audit_folder.h"

namespace misrank {
namespace {

void require_same_settings(const std::string& option, const Document& stored, const Document& record) {
  const Document& expected = record.at("settings");
  const Document& actual = stored.at("settings");
  if (actual.at("suite") != expected.at("suite")) {
    throw InputError(
        "{}: was made by suite {}, and this is suite {}, so their scores do not compare. Audit its model again.",
        option, actual.at("suite").dump(), expected.at("suite").dump());
  }
  if (stored.at("data").at("hash") != record.at("data").at("hash")) {
    throw InputError("{}: is of other images, captions or labels. Audit both models on the same data.", option);
  }
  for (const char* key : {"quick", "false-match-rate"}) {
    if (actual.at(key) == expected.at(key)) continue;
    throw InputError("{}: has --{} {}, and this audit has {}. Use the same in both.", option, key,
                     actual.at(key).dump(), expected.at(key).dump());
  }
  const std::vector<int64_t> budgets = actual.at("eps");
  for (const int64_t levels : expected.at("eps")) {
    if (std::ranges::contains(budgets, levels)) continue;
    throw InputError("{}: has no budget of {}/255. Give --eps from among its budgets, {}/255.", option, levels,
                     fmt::join(budgets, "/255, "));
  }
}

}  // namespace

Document describe_query_scores(const Subject& subject, const std::vector<Task>& tasks, size_t task,
                               const std::vector<Metric>& metrics, const std::vector<int64_t>& levels) {
  Document entry{{"model", subject.model.name},
                 {"short_name", subject.short_name},
                 {"defence", subject.get_defence_name()},
                 {"task", tasks[task].full_name()},
                 {"gallery", subject.count_gallery(tasks[task])}};
  std::vector<size_t> queries;
  for (size_t query = 0; query < tasks[task].rows.size(); ++query) {
    if (subject.floors[task][query].rank == 0) continue;
    queries.push_back(query);
    entry["queries"].push_back(tasks[task].rows[query]);
    entry["clusters"].push_back(tasks[task].photos[query]);
  }
  std::vector<int64_t> budgets{0};
  budgets.insert(budgets.end(), levels.begin(), levels.end());
  for (const int64_t budget : budgets) {
    const std::vector<Ranking> worst = subject.worst(budget)[task];
    for (const Metric& metric : metrics) {
      Document& values = entry["scores"][std::to_string(budget)][metric.key];
      for (const size_t query : queries) values.push_back(metric.evaluate(worst[query], subject.get_threshold()));
    }
  }
  return entry;
}

Document compare_query_scores(const Document& scores, const Document& reference, int64_t levels) {
  const std::string budget = std::to_string(levels);
  Document differences;
  for (const auto& [key, values] : scores.at("scores").at(budget).items()) {
    const Document& reference_values = reference.at("scores").at(budget).at(key);
    PairedSample sample;
    for (size_t query = 0; query < values.size(); ++query) {
      sample.add(scores.at("clusters").at(query), values.at(query), reference_values.at(query));
    }
    const Rate difference = sample.estimate_difference();
    differences[key] = {{"difference", difference.rate},
                        {"low", difference.low},
                        {"high", difference.high},
                        {"verdict", difference.low > 0    ? "better"
                                    : difference.high < 0 ? "worse"
                                                          : "unclear"}};
  }
  return differences;
}

Baseline::Baseline(const fs::path& directory, const Document& record, const std::vector<Task>& tasks)
    : directory_(directory) {
  const std::string option = "--baseline " + directory.string();
  if (!fs::exists(directory / audit_record_file)) {
    throw InputError("{}: has no {}. Name the --out of an earlier audit.", option, audit_record_file);
  }
  const Document stored = read_audit_record(directory);
  require_same_settings(option, stored, record);
  if (!stored.contains("files"))
    throw InputError("{}: has not finished. Run its command again to continue it.", option);
  if (const auto problem = file_problem(directory / query_scores_file, stored.at("files").at(query_scores_file))) {
    throw InputError("{} Run the baseline's command again to restore it.", *problem);
  }
  model_count_ = stored.at("models").size();
  entries_ = read_document(directory / query_scores_file);

  std::vector<int64_t> queries;
  for (int64_t query = 0; query < std::ssize(tasks.front().rows); ++query) {
    if (!tasks.front().answers(query).right.empty()) queries.push_back(tasks.front().rows[query]);
  }
  if (entries_.front().at("queries").get<std::vector<int64_t>>() != queries) {
    const Document& settings = stored.at("settings");
    const char* size_option = settings.at("limit").is_null() ? "sample" : "limit";
    throw InputError("{}: has other queries, so they cannot be paired. Give its --{} {} and --seed {}.", option,
                     size_option, settings.at(size_option).dump(), settings.at("seed").dump());
  }
}

const Document& Baseline::find_reference(const Subject& subject, const Task& task) const {
  for (const std::string& defence : {subject.get_defence_name(), std::string()}) {
    for (const Document& entry : entries_) {
      const bool is_same_model =
          model_count_ == 1 || entry.at("model") == subject.model.name || entry.at("short_name") == subject.short_name;
      if (!is_same_model || entry.at("defence") != defence || entry.at("task") != task.full_name()) continue;
      if (entry.at("gallery") == subject.count_gallery(task)) return entry;
      throw InputError(
          "--baseline {}: searched a gallery of {}, and {} searches one of {}. Give both the same distractors in "
          "--gallery-embeddings.",
          directory_.string(), entry.at("gallery").dump(), subject.short_name, subject.count_gallery(task));
    }
  }
  throw InputError("--baseline {}: has {} models, and none is named {}. Name an audit of one model.",
                   directory_.string(), model_count_, subject.model.name);
}

}  // namespace misrank
