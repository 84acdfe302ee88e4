#include "misrank/runs/score/run_steps.h"

#include <algorithm>
#include <utility>

#include "misrank/base/error.h"
#include "misrank/base/progress.h"
#include "misrank/runs/folder/record.h"
#include "misrank/runs/score/results.h"
#include "misrank/runs/score/scorer.h"
#include "misrank/runs/setup/open_models.h"

namespace misrank {

void check_targets(const std::vector<ModelSource>& targets, const std::vector<ModelSource>& surrogates,
                   const Dataset& dataset) {
  for (const ModelSource& target : targets) {
    require_can_score(target, dataset);
    if (std::ranges::contains(surrogates, target.hash, &ModelSource::hash)) {
      throw InputError("--target {}: is also attacked, and attacked models are scored anyway. Remove it.", target.name);
    }
  }
}

bool is_finished(const fs::path& out, const Document& record, const std::vector<ModelSource>& targets, bool overwrite) {
  const std::optional<Document> stored = RunFolder::to_continue(out, record, overwrite);
  if (!stored || !stored->at("files").contains("results.json")) return false;
  const Document& scored = stored->at("targets");
  return std::ranges::all_of(targets, [&](const ModelSource& target) {
    return lists_model(scored, target) ||
           std::ranges::any_of(scored, [&](const Document& model) { return model.at("name") == target.name; });
  });
}

Document score_run(const Job& job, const std::vector<ModelSource>& targets, const Machine& machine, RunFolder& folder,
                   double seconds_loading) {
  Stopwatch scoring;
  const SavedRun run(folder.path());
  Document results = start_results(run);
  Scorer scorer(job.dataset, run, job.scoring, machine);
  Document covered = Document::array();
  // Re-ranking can take hours, so each model's scores are kept as soon as they are known.
  const auto commit = [&] {
    results["scores"] = scorer.scores();
    Document& seconds = results["cost"]["seconds"]["score"];
    seconds = seconds.get<double>() + std::exchange(scoring, {}).seconds();
    folder.commit_results({results, scorer.files(), covered});
  };

  if (const std::optional<RunFolder::Scored> stored = folder.scored()) {
    covered = stored->targets;
    results = stored->results;
    scorer.restore(results.at("scores"), stored->files);
  } else {
    for (const ModelSource& surrogate : job.surrogates) {
      if (can_score(surrogate, job.dataset)) scorer.score(surrogate, "surrogate");
    }
    if (job.judges) results["captions"] = job.judges->rate(run.items, machine);
    results["cost"]["seconds"] = describe_seconds(run, seconds_loading, 0);
    commit();
  }
  for (const ModelSource& target : targets) {
    if (lists_model(covered, target)) continue;
    scorer.score(target, "target");
    covered.push_back(describe(target));
    commit();
  }
  return results;
}

}  // namespace misrank
