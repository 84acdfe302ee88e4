#pragma once

// Everything that a front end can ask for. Bad input throws InputError.

#include "misrank/runs/setup/options.h"

namespace misrank {

/// Crafts, saves and scores a run, or continues one. Returns the results document or, for a sweep, a list of them.
Document attack(const Options& options);

/// Runs the standard suite, or continues it. Returns a results document for each budget.
Document audit(const Options& options);
/// Whether those results meet --fail-under and --max-regression, if they were given.
bool passes_gate(const Document& audit);

/// Makes a run of another tool's images and captions, and scores it. Returns the results document.
Document import_run(const Options& options);

/// Clean scores on `data`, or the scores of the saved `run`. Returns the results document.
Document evaluate(const Options& options);

/// Writes the embeddings of `data` to `out`, and says what was written.
std::string embed(const Options& options);

/// Trains a model into the folder `out`, or continues doing so. Returns its record, training.json.
Document train(const Options& options);

struct Verification {
  std::vector<std::string> problems;
  std::string summary;  // of what was checked
};

/// Rechecks a run's or an audit's files, hashes and budgets, with no model.
Verification verify(const fs::path& folder);

}  // namespace misrank
