#include "misrank/report/tables.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <vector>

#include "misrank/report/audit_tables.h"
#include "misrank/report/columns.h"

namespace misrank {
namespace {

/// A model on a task.
std::string subject_of(const Document& entry) {
  return entry.at("model").dump() + entry.at("task").dump() + entry.value("protocol", "");
}

std::string format_rate(const Document& rate) {
  if (rate.at("rate").is_null()) return "   none: no query was right before the attack";
  return fmt::format("{:7.1f}% of {} (95% interval {:.1f} to {:.1f})", rate.at("rate").get<double>(),
                     rate.at("of").get<int64_t>(), rate.at("low").get<double>(), rate.at("high").get<double>());
}

std::string format_scores(const Document& entry) {
  const std::vector<Metric> columns = columns_of(entry);
  std::string text = fmt::format("{}{:16}{}{}\n", format_title(entry), "", format_cells(columns),
                                 entry.at("clean").contains("median_rank") ? "  median rank" : "");
  for (const char* name : {"clean", "unperturbed", "attacked", "images_only", "captions_only", "drop"}) {
    if (!entry.contains(name)) continue;
    const Document& scores = entry.at(name);
    text += fmt::format("  {:<14}{}", spaced(name), format_cells(columns, &scores));
    text += scores.contains("median_rank") ? fmt::format("{:13}\n", scores.at("median_rank").get<double>()) : "\n";
  }
  if (!entry.contains("success")) return text;
  for (const auto& [key, rate] : entry.at("success").items()) {
    const std::string label = key == "accuracy"   ? "success"
                              : key == "detected" ? "evasion"
                                                  : "success at " + key.substr(key.find('@') + 1);
    text += fmt::format("  {:<14}{}\n", label, format_rate(rate));
  }
  if (entry.contains("mean_cosine")) {
    text += fmt::format("  {:<14}{:7.3f} between clean and attacked queries\n", "mean cosine",
                        entry.at("mean_cosine").get<double>());
  }
  return text;
}

std::string format_run(const Document& results) {
  const auto number = [&](const char* section, const char* key) { return results.at(section).at(key).get<double>(); };
  std::string text =
      fmt::format("Budget: {}/255 allowed, {}/255 used", number("budget", "eps"), number("budget", "largest_change"));
  if (const std::string words = results.at("budget").at("max_words"); words != "0") {
    text += fmt::format("; words in a caption: {} allowed, at most {} changed", words,
                        number("budget", "most_words_changed"));
  }
  if (!results.at("captions").is_null()) {
    text += fmt::format("\nCaptions: similarity {:.2f}, {:.1f}% of words changed, perplexity {:.0f} (clean {:.0f})",
                        number("captions", "similarity"), number("captions", "words_changed"),
                        number("captions", "perplexity"), number("captions", "clean_perplexity"));
  }
  const Document& seconds = results.at("cost").at("seconds");
  text += fmt::format(
      "\nCost: {} image and {} caption gradients; {:.1f} s to load, {:.1f} s to attack, {:.1f} s to score\n",
      number("cost", "image_backward"), number("cost", "text_backward"), seconds.at("load").get<double>(),
      seconds.at("attack").get<double>(), seconds.at("score").get<double>());
  for (const Document& finding : results.at("findings")) {
    text += fmt::format("Finding: {}\n", finding.at("message").get<std::string>());
  }
  return text;
}

std::string get_run_name(const Document& results) { return results.at("run").at("name"); }

/// One model on one task, with a row for each run that has it.
std::string format_sweep_table(const Document& runs, const Document& first, size_t width) {
  const std::vector<Metric> columns = columns_of(first);
  const size_t block = format_cells(columns).size();
  std::string rows;
  bool one_sample = true;
  for (const Document& results : runs) {
    for (const Document& entry : results.at("scores")) {
      if (subject_of(entry) != subject_of(first)) continue;
      one_sample &= entry.at("clean") == first.at("clean");
      std::string controls;
      for (const char* name : {"unperturbed", "images_only", "captions_only"}) {
        controls +=
            entry.contains(name) ? fmt::format("{:10.1f}", entry.at(name).front().get<double>()) : std::string(10, ' ');
      }
      controls += entry.contains("mean_cosine") ? fmt::format("{:9.3f}", entry.at("mean_cosine").get<double>())
                                                : std::string(9, ' ');
      rows += fmt::format("  {:<{}}{}  {}{}{}\n", get_run_name(results), width,
                          format_cells(columns, &entry.at("attacked")), format_cells(columns, &entry.at("drop")),
                          controls, format_rate(entry.at("success").front()));
    }
  }
  if (one_sample) {
    rows.insert(0, fmt::format("  {:<{}}{}\n", "clean", width, format_cells(columns, &first.at("clean"))));
  }
  const std::string indent(2 + width, ' ');
  return fmt::format("{0}{1}{2:>{3}}  {4:>{3}}{5:>30}\n", format_title(first), indent, "attacked", block, "drop",
                     fmt::format("{} with changes to", columns[0].heading)) +
         fmt::format("{0}{1}  {1}   nothing    images  captions   cosine   {2}\n{3}\n", indent, format_cells(columns),
                     columns.size() == 1 ? "success" : "success at 1", rows);
}

std::string format_costs(const Document& runs, size_t width) {
  std::string text = fmt::format("  {:{}}{:>7}{:>15}{:>12}{:>12}{:>8}{:>9}\n", "", width, "eps", "words changed",
                                 "similarity", "perplexity", "passes", "seconds");
  std::string findings;
  for (const Document& results : runs) {
    const auto number = [&](const char* section, const char* key) { return results.at(section).at(key).get<double>(); };
    const std::string captions = results.at("captions").is_null()
                                     ? ""
                                     : fmt::format("{:14.1f}%{:12.2f}{:12.0f}", number("captions", "words_changed"),
                                                   number("captions", "similarity"), number("captions", "perplexity"));
    const double passes = passes_per_image(results.at("cost"), number("run", "images"), number("run", "surrogates"));
    text += fmt::format("  {:<{}}{:3}/255{:39}{:8.1f}{:9.1f}\n", get_run_name(results), width, number("budget", "eps"),
                        captions, passes, results.at("cost").at("seconds").at("attack").get<double>());
    for (const Document& finding : results.at("findings")) {
      findings += fmt::format("Finding for {}: {}\n", get_run_name(results), finding.at("message").get<std::string>());
    }
  }
  return text + findings;
}

std::string format_sweep(const Document& runs) {
  size_t width = std::strlen("clean");
  for (const Document& results : runs) width = std::max(width, get_run_name(results).size());
  std::string text;
  std::set<std::string> shown;
  for (const Document& results : runs) {
    for (const Document& entry : results.at("scores")) {
      if (shown.insert(subject_of(entry)).second) {
        text += format_sweep_table(runs, entry, width);
      }
    }
  }
  return text + format_costs(runs, width);
}

}  // namespace

std::string format_results(const Document& results) {
  if (results.is_array()) return results.front().contains("suite") ? format_audit(results) : format_sweep(results);
  std::string text;
  for (const Document& entry : results.at("scores")) text += (text.empty() ? "" : "\n") + format_scores(entry);
  return results.contains("budget") ? text + (text.empty() ? "" : "\n") + format_run(results) : text;
}

std::string format_training(const Document& record, const std::string& folder) {
  const Document& last = record.at("epochs").back();
  const std::string accuracy = last.at("accuracy").is_null()
                                   ? ""
                                   : fmt::format(", and an accuracy of {:.1f}% on {} classes",
                                                 last.at("accuracy").get<double>(), record.at("classes").size());
  return fmt::format("Epoch {} had a loss of {:.4g}{}. Load the model with --model {}\n", record.at("epochs").size(),
                     last.at("loss").get<double>(), accuracy, folder);
}

}  // namespace misrank
