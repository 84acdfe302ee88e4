#include "misrank/runs/score/examples.h"

#include <fmt/format.h>

namespace misrank {
namespace {

/// A row of the task's gallery, as it is under that condition.
Document describe_row(int64_t row, const Task& task, const Dataset& dataset, const Conditions& conditions,
                      size_t condition) {
  if (row < 0) return {{"text", fmt::format("distractor {}", -row)}};
  if (dataset.is_entailment()) return {{"text", entailment_labels.at(row)}};
  if (!dataset.has_gallery()) return {{"text", dataset.classes[row]}};
  if (task.gallery_side == Side::captions) return {{"text", conditions.texts[conditions.all[condition].texts[row]]}};
  const Item& item = dataset.items[row];
  Document result{{"text", item.label.empty() ? item.path().filename().string() : item.label}};
  if (!item.pixels) result.update({{"source", item.source()}, {"hash", hash_file(item.image)}});
  if (item.box) result["box"] = *item.box;
  return result;
}

}  // namespace

Document describe_examples(const std::string& model, const Task& task, const Ranked& ranked, const Dataset& dataset,
                           const Conditions& conditions, const Scoring& scoring) {
  Document all = Document::array();
  for (const ScoredExample& example : ranked.examples) {
    Document entry{{"model", model}, {"task", task.full_name()}, {"query", task.rows[example.query]}};
    for (const size_t condition : {Conditions::clean, Conditions::attacked}) {
      Document& results = entry[conditions.all[condition].name];
      for (const Leader& leader : ranked.conditions[condition][example.query].leaders) {
        if (leader.item < 0) break;
        const bool is_attacked =
            scoring.gallery == GalleryMode::attacked || (scoring.gallery == GalleryMode::relevant && leader.is_right);
        results.push_back(describe_row(task.row_at(leader.item), task, dataset, conditions,
                                       is_attacked ? condition : Conditions::clean));
        results.back()["right"] = leader.is_right;
      }
    }
    if (!example.match.empty()) entry["match"] = example.match;
    all.push_back(entry);
  }
  return all;
}

}  // namespace misrank
