#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <set>

#include "misrank/attacks/crafter.h"
#include "misrank/attacks/known_items.h"
#include "misrank/attacks/planning.h"
#include "misrank/attacks/views.h"
#include "misrank/models/resizing.h"
#include "misrank/nn/autograd.h"
#include "misrank/nn/damping.h"
#include "toys.h"

namespace misrank {
namespace {

Crafted run_sink(const AttackRequest& request, const Model& model, const Corpus& corpus) {
  Batch batch = toys::batch({0, 4});
  return Crafter(plan_attack(request, true), {model}, corpus, toys::languages()).craft(batch);
}

Corpus without_captions() {
  Corpus corpus = toys::corpus();
  corpus.captions = [](int64_t) { return std::vector<Caption>(); };
  return corpus;
}

TEST(KnownItems, WeighNeighboursByTheirSquaredCosinesFromTheCentre) {
  // The centre is the sum over one more than the count: (0, 0, 4).
  const at::Tensor gallery = at::tensor({1.0F, 0.0F, 4.0F, 0.0F, 1.0F, 4.0F, -1.0F, -1.0F, 8.0F}).view({3, 3});
  Context context{{Surrogate(toys::image_text_model(), {}, std::make_shared<Cost>())}};
  context.corpus.gallery = [&](size_t, Side) -> const at::Tensor& { return gallery; };
  const KnownItems known(context, context.surrogates[0], Side::images, true, 1);
  const at::Tensor query = at::tensor({0.8F, 0.6F, 4.0F}).view({1, 3});
  EXPECT_GT(toys::cosine(known.neighbourhoods_of(query, 3), at::tensor({0.648F, 0.366F, 0.0F})), 0.99999);
  EXPECT_GT(toys::cosine(known.neighbourhoods_of(query, 1), at::tensor({0.648F, 0.006F, 0.0F})), 0.99999);
  EXPECT_GT(toys::cosine(known.neighbourhoods_of(query, 0), at::tensor({0.8F, 0.6F, 0.0F})), 0.99999);
}

TEST(Sink, KnowingOnlyTheQueriesItReadsNothingElse) {
  Corpus corpus = without_captions();
  corpus.queries = {0, 4};
  std::set<int64_t> seen;
  corpus.image = [&](int64_t item) { return toys::corpus().image(*seen.insert(item).first); };
  corpus.gallery = [](size_t, Side) -> at::Tensor { throw std::logic_error("the gallery was read"); };
  AttackRequest request{.name = "sink", .steps = 2, .max_words = "0"};
  EXPECT_THROW(run_sink(request, toys::image_text_model(), corpus), std::logic_error);
  request.settings = {"knows=queries"};
  run_sink(request, toys::image_text_model(), corpus);
  EXPECT_EQ(seen, std::set<int64_t>({0, 4}));
}

TEST(Sink, ZoomsOnlyOnceAQueryHasSunk) {
  // The model is linear, and the first image lies that far from the gallery's centre.
  const at::Tensor weights = Random(0).normal({3, toys::side, toys::side}, 1);
  for (const auto& [distance, sinks] : {std::pair(0.005, true), {0.5, false}}) {
    const Model model = toys::model_of([&, distance = distance](const at::Tensor& images) {
      const at::Tensor moved = ((images - toys::corpus().image(0)) * weights).mean({2, 3});
      return at::cat({moved + distance, at::ones({images.size(0), 1})}, 1);
    });
    Corpus corpus = without_captions();
    corpus.gallery = [](size_t, Side) { return at::eye(4)[3].expand({100000, 4}); };
    const auto with = [&](const std::string& setting) {
      return run_sink({.name = "sink", .steps = 10, .max_words = "0", .settings = {"neighbours=0", setting}}, model,
                      corpus)
          .images[0];
    };
    EXPECT_NE(at::equal(with("zoom=0"), with("zoom=0.11")), sinks);
    EXPECT_FALSE(at::equal(with("zoom=0"), with("zoom_from=start")));
  }
}

TEST(Damping, ScalesBranchesAndScoresOfItsOwnSequencesAlone) {
  const auto affine = [](int64_t seed, int64_t inputs, int64_t outputs) {
    return nn::Affine{Random(seed).normal({outputs, inputs}, 0.2), at::zeros({outputs})};
  };
  const nn::Sublayer weights{.norm = {}, .inner = affine(0, 32, 96), .outer = affine(1, 32, 32)};
  const at::Tensor tokens = Random(2).normal({10, 32}, 1).requires_grad_();
  const at::Tensor aim = Random(3).normal({10, 32}, 1);
  const at::Tensor shares = at::tensor({1.0F, 0.5F});
  const auto passing = [](const at::Tensor& x, const at::Tensor& share) { return x.detach().lerp(x, share); };

  const auto parts = at::linear(tokens, weights.inner.weight).view({2, 5, 96}).chunk(3, 2);
  const at::Tensor scores = passing(parts[0].bmm(parts[1].mT()) / std::sqrt(32), shares.square().view({2, 1, 1}));
  const at::Tensor attended = tokens + at::linear(scores.softmax(2).bmm(parts[2]).flatten(0, 1), weights.outer.weight);
  const at::Tensor expected = attended + passing(attended.sin(), shares.repeat_interleave(5).unsqueeze(1));
  const at::Tensor gradient = nn::gradients(expected * aim, {tokens})[0];
  for (const bool tuned : {false, true}) {
    const nn::Damping damping(shares);
    const at::Tensor x = nn::attention_sublayer(weights, 1, false, {.tuned = tuned})(tokens, {2, 5});
    const at::Tensor found = nn::damp_branch(x, x + x.sin(), nn::Damping::shares_for({2, 5}));
    EXPECT_TRUE(at::allclose(found, expected, 0, 1e-3));
    EXPECT_TRUE(at::allclose(nn::gradients(found * aim, {tokens})[0], gradient, 0, 1e-3));
  }
  EXPECT_FALSE(nn::Damping::shares_for({2, 5}).defined());
}

TEST(Views, AZoomKeepsTheSizeAndGoesBothWays) {
  Random random(0);
  std::set<bool> padded;
  for (int i = 0; i < 20; ++i) {
    const at::Tensor view = zoomed(at::ones({1, 3, 100, 60}), 0.11, random);
    ASSERT_EQ(view.sizes(), at::IntArrayRef({1, 3, 100, 60}));
    const auto grey = (view == 0.5).to(at::kFloat).mean().item<double>();
    EXPECT_LT(grey, 0.22);
    padded.insert(grey > 0);
  }
  EXPECT_EQ(padded.size(), 2);
}

TEST(Resizing, HasTheValuesAndTheGradientOfTheDirectOperation) {
  const Resize direct = [](const at::Tensor& images, at::IntArrayRef size) {
    return at::_upsample_bicubic2d_aa(images, size, false);
  };
  for (const std::vector<int64_t>& size : {std::vector<int64_t>{61, 101}, {300, 7}, {1, 530}}) {
    const at::Tensor images = Random(0).uniform({2, 3, 130, 520}, 0, 1).requires_grad_();
    const at::Tensor found = resize_by_products(images, size, direct, "test");
    const at::Tensor expected = direct(images, size);
    const at::Tensor weights = Random(1).normal(expected.sizes(), 1);
    EXPECT_TRUE(at::allclose(found, expected, 0, 1e-5));
    EXPECT_TRUE(at::allclose(nn::gradients(found * weights, {images})[0],
                             nn::gradients(expected * weights, {images})[0], 0, 1e-4));
  }
}

}  // namespace
}  // namespace misrank
