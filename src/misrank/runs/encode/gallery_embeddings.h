#pragma once

// --gallery-embeddings.

#include "misrank/runs/encode/encoder.h"

namespace misrank {

/// Gives each file to the model whose embeddings of a sample of the data it has, and refuses one that fits none.
void attach_embeddings(const Options& options, const Dataset& dataset, const Machine& machine,
                       const std::vector<std::vector<ModelSource>*>& models);

/// For a record's settings.
Document describe_embeddings(const Options& options, const Machine& machine);

}  // namespace misrank
