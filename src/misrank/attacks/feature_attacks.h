#pragma once

// What the attacks of the ODFA paper share.

#include "misrank/attacks/objectives.h"

namespace misrank {

constexpr const char* odfa_paper = "Zheng et al., Query Attack via Opposite-Direction Feature, arXiv:1809.02681";
constexpr const char* odfa_journal = "Zheng et al., U-Turn, IJCV 131, 2023";

Setting random_start_setting();
bool starts_at_random(const Settings& settings);

/// The paper's ascent, which keeps the steps that a pixel's range clips, from a random start if that is set.
SignAscent paper_ascent(Batch& batch, const Plan& plan);

Setting features_setting();
Stage stage_of(const Settings& settings);

/// Features of images under attack, or of clean ones, as the surrogate gives them.
using Describe = std::function<at::Tensor(const Surrogate&, const at::Tensor& images, Surrogate::Images kind)>;

/// The squared distance of each image's features from its clean ones, summed over the surrogates.
Objective distance_from_clean(const Context& context, const Batch& batch, const Describe& describe);
/// Minus their dot product.
Objective against_clean(const Context& context, const Batch& batch, const Describe& describe);

Describe raw_features(Stage stage);
Describe unit_features(Stage stage);

}  // namespace misrank
