#include <ATen/ATen.h>

#include "misrank/base/progress.h"
#include "misrank/runs/commands.h"
#include "misrank/runs/encode/gallery_embeddings.h"
#include "misrank/runs/folder/record.h"
#include "misrank/runs/score/results.h"
#include "misrank/runs/score/scorer.h"
#include "misrank/runs/setup/open_data.h"
#include "misrank/runs/setup/open_models.h"

namespace misrank {
namespace {

std::vector<ModelSource> open_scorers(const Options& options, const Dataset& dataset, const Machine& machine) {
  std::vector<ModelSource> models = open_models(options.models, options);
  check_precision(options, models);
  for (const ModelSource& model : models) require_can_score(model, dataset);
  attach_embeddings(options, dataset, machine, {&models});
  return models;
}

Document evaluate_clean(const Options& options, const Machine& machine) {
  if (options.gallery) throw InputError("--gallery would do nothing without --run. Remove it.");
  if (options.target_defence) throw InputError("--target-defence would do nothing without --run. Remove it.");
  if (options.seed && !options.sample) throw InputError("--seed would do nothing without --sample. Remove it.");
  Dataset dataset = open_dataset(options);
  check_images(dataset);
  Scorer scorer(dataset, choose_items(dataset, options.limit, options.sample, options.seed.value_or(0), false),
                Scoring(options, dataset), machine);
  for (const ModelSource& model : open_scorers(options, dataset, machine)) scorer.score(model, "target");
  Document results{{"format", run_format}, {"scores", scorer.scores()}};
  add_skipped(results, dataset.skipped);
  return results;
}

/// The run's own data, unless the options say where that has moved.
Dataset data_of(const SavedRun& run, Options options) {
  const Document& data = run.record.at("data");
  const auto stored = [&](const char* key) {
    return data.value(key, Document()).is_null() ? std::nullopt : std::optional<std::string>(data.at(key));
  };
  if (!options.data && !options.read_data) {
    options.data = stored("path");
    if (!options.images) options.images = stored("images");
    if (!options.data) throw InputError("The run's gallery was a Python sequence. Give it again as data.");
    if (!fs::exists(*options.data)) {
      throw InputError("The run's gallery was {}, which is gone. Name its new place with --data.", *options.data);
    }
  }
  if (!options.read_data) {
    options.split = stored("split");
    options.protocol = stored("protocol");
    // A run that records no protocol at all took any folder of folders as classes.
    if (!data.contains("protocol") && data.at("description").get<std::string>().starts_with("a folder per class")) {
      options.protocol = "classes";
    }
  }
  options.skip_bad |= !data.value("skipped", Document()).empty();
  Dataset dataset = open_dataset(options, DataUse::saved_run);
  check_images(dataset);
  if (data.at("hash") != dataset.hash()) {
    throw InputError(
        "{}: its images, captions or labels are not those that the run attacked. Name that data with --data.",
        options.data.value_or("data"));
  }
  return dataset;
}

Document evaluate_run(const fs::path& folder, const Options& options, const Machine& machine) {
  if (options.limit || options.sample || options.seed || options.split || options.protocol) {
    throw InputError(
        "A run has its own queries, so --limit, --sample, --seed, --split and --protocol would do nothing. Remove "
        "them.");
  }
  const Stopwatch opening;
  const SavedRun run(folder);
  Document results = start_results(run);
  const Dataset dataset = data_of(run, options);
  Scorer scorer(dataset, run, Scoring(options, dataset, run.record.at("settings")), machine);
  const std::vector<ModelSource> models = open_scorers(options, dataset, machine);
  const double seconds_loading = opening.seconds();

  const Stopwatch scoring;
  for (const ModelSource& model : models) {
    scorer.score(model, lists_model(run.record.at("surrogates"), model) ? "surrogate" : "target");
  }
  results["scores"] = scorer.scores();
  if (options.gallery_embeddings.empty() &&
      !run.record.at("settings").value("gallery-embeddings", Document()).is_null()) {
    results["findings"].push_back(
        {{"kind", "other_gallery"},
         {"message",
          "The run had --gallery-embeddings, and these scores lack any distractors in them. Give the option again."}});
  }
  // Caption quality does not depend on the model being scored.
  if (!file_problem(folder / "results.json", run.record.at("files").value("results.json", ""))) {
    results["captions"] = read_document(folder / "results.json").at("captions");
  }
  results["cost"]["seconds"] = describe_seconds(run, seconds_loading, scoring.seconds());
  return results;
}

}  // namespace

Document evaluate(const Options& options) {
  const Machine machine(options);
  if (options.run) return evaluate_run(*options.run, options, machine);
  if (!options.data && !options.read_data) throw InputError("Name clean data with --data, or a saved run with --run.");
  return evaluate_clean(options, machine);
}

}  // namespace misrank
