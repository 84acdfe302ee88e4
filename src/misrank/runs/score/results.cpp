#include "misrank/runs/score/results.h"

#include <algorithm>

#include "misrank/base/error.h"
#include "misrank/metrics/scores.h"

namespace misrank {
namespace {

Document describe_interval(const Rate& rate) { return {{"low", rate.low}, {"high", rate.high}}; }

}  // namespace

std::vector<Metric> get_metrics(const Dataset& dataset) {
  std::vector<Metric> metrics;
  std::ranges::copy_if(all_metrics, std::back_inserter(metrics), [&](const Metric& metric) {
    if (std::string_view(metric.key).starts_with("accuracy")) {
      return !dataset.has_gallery() && (metric.k == 1 || !dataset.is_entailment());
    }
    if (metric.kind == Metric::Kind::precision) return !dataset.truths.empty();
    return metric.kind == Metric::Kind::detection ? dataset.kind == Dataset::Kind::copies : dataset.has_gallery();
  });
  return metrics;
}

Document describe_scores(const std::vector<Ranking>& rankings, const Dataset& dataset, std::optional<float> threshold) {
  Document document;
  for (const Metric& metric : get_metrics(dataset)) document[metric.key] = average_metric(metric, rankings, threshold);
  if (dataset.has_gallery()) document["median_rank"] = compute_median_rank(rankings);
  return document;
}

void add_success_rates(Document& entry, const Task& task, const Ranked& ranked, const Dataset& dataset) {
  const std::vector<Ranking>& clean = ranked.conditions[Conditions::clean];
  const std::vector<Ranking>& attacked = ranked.conditions[Conditions::attacked];
  for (const Metric& metric : get_metrics(dataset)) {
    entry["drop"][metric.key] = entry["clean"][metric.key].get<double>() - entry["attacked"][metric.key].get<double>();
    if (metric.kind == Metric::Kind::recall || metric.kind == Metric::Kind::detection) {
      const Rate rate = success_rate(metric, clean, ranked.conditions[Conditions::unperturbed], attacked, task.photos,
                                     ranked.threshold);
      entry["success"][metric.key] = {{"rate", rate.of > 0 ? Document(rate.rate) : Document()},
                                      {"of", rate.of},
                                      {"low", rate.low},
                                      {"high", rate.high}};
    }
    entry["interval"][metric.key] = describe_interval(estimate_metric(metric, attacked, task.photos, ranked.threshold));
  }
  if (!dataset.has_gallery()) return;
  entry["precision_by_recall"] = {{"clean", average_precision_by_recall(clean)},
                                  {"attacked", average_precision_by_recall(attacked)}};
}

void add_skipped(Document& results, const std::vector<std::string>& problems) {
  if (problems.empty()) return;
  results["skipped"] = problems;
  results["findings"].push_back(
      {{"kind", "skipped_images"},
       {"message", fmt::format("{} bad image(s) were left out, so the scores are of the rest.", problems.size())}});
}

Document describe_seconds(const SavedRun& run, double loading, double scoring) {
  return {{"load", loading}, {"attack", run.record.at("crafted").at("seconds")}, {"score", scoring}};
}

Document start_results(const SavedRun& run) {
  const Inspection found = inspect(run);
  if (!found.problems.empty()) {
    throw InputError(
        "{} The run cannot be scored. `misrank verify` lists every problem; restore the files, or attack again with "
        "--overwrite.",
        found.problems.front());
  }
  const Document& crafted = run.record.at("crafted");
  Document results{{"format", run_format},
                   {"scores", Document::array()},
                   {"budget",
                    {{"eps", run.record.at("settings").at("eps")},
                     {"largest_change", found.largest_change},
                     {"max_words", run.record.at("settings").at("max-words")},
                     {"most_words_changed", found.most_words_changed}}},
                   {"captions", nullptr},
                   {"cost", crafted.at("cost")},
                   {"findings", Document::array()}};
  const auto report = [&](const char* kind, const std::string& message) {
    results["findings"].push_back({{"kind", kind}, {"message", message}});
  };
  add_skipped(results, run.record.at("data").value("skipped", Document::array()));
  if (const int64_t stalled = crafted.at("stalled"); stalled > 0) {
    report("masked_gradients", fmt::format("The gradient was zero for {} of {} images, so the scores may overstate "
                                           "robustness. Attack another model, with this one as --target.",
                                           stalled, run.items.size()));
  }
  if (found.largest_change == 0 && results["budget"]["eps"] != 0) {
    report("nothing_changed", "No pixel changed, so the scores say nothing of robustness. Use a larger --alpha.");
  }
  if (found.most_words_changed == 0 && results["budget"]["max_words"] != "0") {
    report("nothing_changed",
           "No word changed, so the scores say nothing of robustness to text. Use more steps, or a "
           "--fluency-model that knows the captions' words.");
  }
  return results;
}

}  // namespace misrank
