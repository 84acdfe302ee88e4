// The GPU against the CPU. These are skipped where there is none; `make test` runs them on tests/simulated_gpu.cpp.

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "misrank/attacks/agreement.h"
#include "misrank/attacks/catalog.h"
#include "misrank/attacks/crafter.h"
#include "misrank/attacks/planning.h"
#include "misrank/base/device.h"
#include "misrank/base/error.h"
#include "misrank/models/clip_resnet.h"
#include "misrank/models/convnet.h"
#include "misrank/models/densenet.h"
#include "misrank/models/resnet.h"
#include "misrank/models/vgg.h"
#include "misrank/models/wide_resnet.h"
#include "misrank/nn/autograd.h"
#include "misrank/nn/repeatable.h"
#include "toys.h"

namespace misrank {
namespace {

using toys::gpu;

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    if (gpu.is_cpu()) GTEST_SKIP() << "there is no GPU";
  }
};

std::vector<Model> every_architecture(const nn::Execution& execution) {
  const nn::Parameters weights = toys::parameters(execution);
  std::vector<Model> models{toys::image_text_model(0, execution), toys::fused_model(execution),
                            toys::language_model(execution)};
  for (const nn::Layer& trunk : {resnet_trunk({.stem = 16, .depths = {2, 1}, .widths = {64, 128}}, weights),
                                 densenet_trunk({.stem = 32, .growth = 16, .inner = 32, .depths = {2, 2}}, weights),
                                 vgg_trunk({{{{0, 16}, {2, 16}}, {{5, 32}}}}, weights),
                                 wide_resnet_trunk({.depth = 1, .widths = {32, 48, 64}}, weights)}) {
    models.push_back({.image = make_convnet({}, trunk, mean_pooling), .device = execution.device});
  }
  const ClipResNetConfig clip{
      .stem = 32, .depths = {1, 1, 1, 1}, .heads = 4, .outputs = 8, .trained_size = 32, .height = 32, .width = 32};
  models.push_back({.image = make_clip_resnet(clip, weights), .device = execution.device});
  return models;
}

TEST_F(Gpu, GivesTheGradientsOfTheCpu) {
  const Sample sample = draw_sample(toys::corpus(), plan_attack({.name = "vlp-attack"}, true));
  const std::vector<Model> references = every_architecture({.tuned = false});
  for (const nn::Precision precision : {nn::Precision::fp32, nn::native_precision(gpu)}) {
    const std::vector<Model> models = every_architecture({.precision = precision, .device = gpu});
    for (size_t i = 0; i < models.size(); ++i) {
      const Gradients found = sample_gradients(models[i], sample);
      const Gradients expected = sample_gradients(references[i], sample);
      ASSERT_FALSE(found.images.empty() && found.texts.empty());
      EXPECT_GT(std::min(agreement(found.images, expected.images), agreement(found.texts, expected.texts)),
                precision == nn::Precision::fp32 ? 0.999 : 0.9)
          << "model " << i;
    }
  }
}

// Large enough that many of a GPU's threads would add to one number.
TEST_F(Gpu, RepeatableOperatorsGiveTheGradientsOfTheCpuAndTheSameBitsEachTime) {
  const at::Tensor weight = Random(1).uniform({64, 64, 3, 3}, -1, 1);
  const at::Tensor owners = at::arange(2 * 64 * 150).remainder(3);
  const std::vector<nn::Layer> operators{
      [&](const at::Tensor& x) { return nn::Convolution{weight.to(x.device()), 2, 1}(x); },
      [](const at::Tensor& x) { return nn::attention(x, x.flip(2), 2 * x, /*causal=*/true); },
      [](const at::Tensor& x) { return nn::bilinear(x, {431, 29}); },
      [](const at::Tensor& x) { return nn::bilinear(x, {77, 190}, /*align_corners=*/true); },
      [](const at::Tensor& x) { return nn::bilinear(x, {106, 45}, false, 0.71); },
      [&](const at::Tensor& x) { return nn::sum_rows(x.flatten(0, 2), owners.to(x.device()), 4); }};
  for (size_t i = 0; i < operators.size(); ++i) {
    const auto gradient_on = [&](c10::Device device) {
      const at::Tensor input = Random(2).uniform({2, 64, 150, 64}, -1, 1).to(device).requires_grad_();
      return nn::gradients(operators[i](input).square(), {input})[0].cpu();
    };
    const at::Tensor found = gradient_on(gpu);
    const at::Tensor expected = gradient_on(c10::kCPU);
    EXPECT_LT(((found - expected).norm() / expected.norm()).item<double>(), 3e-5) << i;  // TF32 gives ten times that
    EXPECT_TRUE(at::equal(found, gradient_on(gpu))) << i;
  }
}

Crafted craft_on(c10::Device device, const Plan& plan) {
  Model model = toys::image_text_model(0, {.device = device});
  model.class_scores = [tower = model.image](const at::Tensor& images) { return tower->features(images); };
  Batch batch = toys::batch({0, 4});
  return Crafter(plan, {model}, toys::corpus(), {toys::language_model({.device = device}), toys::masked_model()})
      .craft(batch);
}

TEST_F(Gpu, CraftsAsTheCpuDoes) {
  for (const AttackInfo& attack : attack_catalog()) {
    SCOPED_TRACE(attack.name);
    AttackRequest request{.name = attack.name};
    if (attack.schedule) request.steps = 2;
    if (attack.name == "sadca") request.settings = {"rounds=2", "views=3"};
    const Plan plan = plan_attack(request, true);
    const Crafted found = craft_on(gpu, plan);
    const Crafted expected = craft_on(c10::kCPU, plan);
    EXPECT_GT((found.images == expected.images).to(at::kFloat).mean().item<double>(), 0.97);
    EXPECT_EQ(found.captions, expected.captions);
  }
}

TEST(ShrinkingParts, HalveUntilTheyFitAndLoseNoItem) {
  std::vector<std::pair<int64_t, int64_t>> done;
  int64_t room = 3;
  const auto work = [&](int64_t first, int64_t count) {
    TORCH_CHECK_WITH(OutOfMemoryError, count <= room, "full");
    done.emplace_back(first, count);
  };
  ShrinkingParts parts;
  parts.run(9, work);
  EXPECT_EQ(done, decltype(done)({{0, 2}, {2, 2}, {4, 2}, {6, 2}, {8, 1}}));
  room = 0;
  EXPECT_THROW(parts.run(9, work), InputError);
}

}  // namespace
}  // namespace misrank
