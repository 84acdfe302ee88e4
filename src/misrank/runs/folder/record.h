#pragma once

// What run.json says of a run, and whether a later command describes the same one.

#include "misrank/runs/folder/job.h"

namespace misrank {

template <typename T>
Document or_null(const std::optional<T>& value) {
  return value ? Document(*value) : Document();
}

Document describe(const ModelSource& model);
Document describe_all(const std::vector<ModelSource>& models);
Document describe(const Settings& settings);
Document describe_data(const Options& options, const Dataset& dataset);
Document describe_versions();
/// The surrogate, target or audited model of that name in a record.
const Document& recorded_model(const Document& record, const std::string& name);
/// Whether a list of such descriptions has this model, under any name.
bool lists_model(const Document& models, const ModelSource& model);

/// The record before any work.
Document describe_run(const Options& options, const Job& job, const Machine& machine);

/// The settings and inputs that differ between two runs, audits or trainings, in words.
std::vector<std::string> differences(const Document& stored, const Document& wanted);

/// Refuses a target that has the name of one already scored, and other files.
void check_same_targets(const Document& record, const std::vector<ModelSource>& targets);

}  // namespace misrank
