#pragma once

#include "misrank/runs/score/ranker.h"

namespace misrank {

/// The entries of examples.json for one model on one task: what a report needs of its examples that only the data set
/// and the model know.
Document describe_examples(const std::string& model, const Task& task, const Ranked& ranked, const Dataset& dataset,
                           const Conditions& conditions, const Scoring& scoring);

}  // namespace misrank
