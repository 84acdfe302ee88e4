// The tuned units against the plain forms, for every instruction set that this CPU runs, and for its GPU.

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "misrank/base/device.h"
#include "misrank/kernels/kernels.h"
#include "misrank/models/clip_resnet.h"
#include "misrank/models/convnet.h"
#include "misrank/models/densenet.h"
#include "misrank/models/resnet.h"
#include "misrank/models/vgg.h"
#include "misrank/models/vit.h"
#include "misrank/models/wide_resnet.h"
#include "misrank/nn/autograd.h"
#include "misrank/nn/layers.h"
#include "toys.h"

namespace misrank {
namespace {

using Build = std::function<nn::Layer(const nn::Parameters&)>;

std::pair<at::Tensor, at::Tensor> output_and_gradient(const nn::Layer& layer, const at::Tensor& values,
                                                      c10::Device device = c10::kCPU) {
  const at::Tensor input = values.clone().requires_grad_();
  const at::Tensor output = layer(input.to(device)).to(c10::kCPU, at::kFloat);
  return {output.detach(), nn::gradients(output * Random(5).uniform(output.sizes(), -1, 1), {input})[0]};
}

double relative_error(const at::Tensor& found, const at::Tensor& expected) {
  return ((found - expected).norm() / expected.norm()).item<double>();
}

nn::Sublayer sublayer(const nn::Parameters& parameters, int64_t width, int64_t inner, int64_t mixed, bool norm) {
  return {.norm = norm ? std::optional(parameters.layer_norm("norm", width, 1e-5)) : std::nullopt,
          .inner = parameters.affine("inner", width, inner),
          .outer = parameters.affine("outer", mixed, width),
          .gain = norm ? parameters.tensor("gain", {width}) : at::Tensor()};
}

nn::Layer as_layer(const std::shared_ptr<ImageTower>& tower) {
  return [tower](const at::Tensor& images) { return tower->features(images); };
}

nn::Layer small_resnet(const nn::Parameters& parameters) {
  return as_layer(
      make_convnet({}, resnet_trunk({.stem = 16, .depths = {2, 1}, .widths = {64, 128}}, parameters), mean_pooling));
}

nn::Layer small_vit(const nn::Parameters& parameters) {
  const TransformerConfig layers{.width = 48, .layers = 2, .heads = 2, .hidden = 96, .epsilon = 1e-6, .gains = true};
  return as_layer(std::make_shared<Vit>(
      VitConfig{.transformer = layers, .patch = 7, .trained_size = 21, .height = 30, .width = 36}, parameters));
}

/// The parameters are an instruction set, or cuda, and a precision.
class Tuned : public testing::TestWithParam<std::pair<std::string, nn::Precision>> {
 protected:
  void SetUp() override {
    const std::string& instructions = GetParam().first;
    execution.precision = GetParam().second;
    if (instructions == "cuda") {
      execution.device = toys::gpu;
      if (toys::gpu.is_cpu() || !gpu_has_bfloat16()) GTEST_SKIP() << "there is no such GPU";
      setenv("MISRANK_GPU_KERNELS", "1", 1);
      ASSERT_TRUE(execution.has_gpu_units());
      return;
    }
    setenv("MISRANK_ISA", instructions.c_str(), 1);
    if (execution.kernels() == nullptr || execution.kernels()->name != instructions) GTEST_SKIP() << "not on this CPU";
  }
  void TearDown() override {
    unsetenv("MISRANK_ISA");
    unsetenv("MISRANK_GPU_KERNELS");
  }

  /// In bf16, ReLUs near zero flip, so gradients through them agree less well than `bf16_error`'s default. int8 rounds
  /// about twice as coarsely, and so do AVX2's weights on the way back.
  void expect_plain_results(const Build& build, at::IntArrayRef shape, double bf16_error = 0.02) const {
    const at::Tensor input = Random(3).uniform(shape, -2, 2).to(at::kBFloat16).to(at::kFloat);
    const auto [output, gradient] = output_and_gradient(build(toys::parameters(execution)), input, execution.device);
    const auto [expected, expected_gradient] = output_and_gradient(build(toys::parameters({.tuned = false})), input);
    const bool exact = execution.precision == nn::Precision::fp32;
    const double coarseness = execution.precision == nn::Precision::int8 ? 2 : 1;
    const double backward = !exact && GetParam().first == "avx2" ? std::max(1.5 * coarseness, 2.0) : coarseness;
    ASSERT_EQ(output.sizes(), expected.sizes());
    EXPECT_LT(relative_error(output, expected), exact ? 1e-5 : coarseness * 0.02) << shape;
    EXPECT_LT(relative_error(gradient, expected_gradient), exact ? 1e-5 : backward * bf16_error) << shape;
  }

  nn::Execution execution;
};

TEST_P(Tuned, LinearOfAnySize) {
  Random random(0);
  for (int trial = 0; trial < 30; ++trial) {
    const int64_t inputs = 2 + random.below(150);
    const int64_t outputs = 2 + random.below(200);
    expect_plain_results(
        [&](const nn::Parameters& p) {
          return nn::linear(p.affine("x", inputs, outputs, trial % 2 == 0), p.execution());
        },
        {1 + random.below(500), inputs});
  }
}

TEST_P(Tuned, Mlp) {
  for (const nn::Activation activation :
       {nn::Activation::gelu, nn::Activation::gelu_tanh, nn::Activation::quick_gelu}) {
    for (const bool norm : {true, false}) {
      expect_plain_results(
          [&](const nn::Parameters& p) {
            return nn::mlp_sublayer(sublayer(p, 48, 100, 100, norm), activation, p.execution());
          },
          {37, 48});
    }
  }
}

TEST_P(Tuned, MlpWithHugeActivations) {
  for (const nn::Activation activation :
       {nn::Activation::gelu, nn::Activation::gelu_tanh, nn::Activation::quick_gelu}) {
    const auto build = [&](const nn::Parameters& p) {
      nn::Sublayer weights = sublayer(p, 32, 64, 64, false);
      weights.inner.weight = weights.inner.weight * 4096;
      return nn::mlp_sublayer(weights, activation, p.execution());
    };
    expect_plain_results(build, {20, 32}, 0.1);
  }
}

TEST_P(Tuned, OtherConvolutionalTrunks) {
  const DenseNetConfig dense{.stem = 32, .growth = 16, .inner = 32, .depths = {2, 2}};
  const VggConfig vgg{{{{0, 16}, {2, 16}}, {{5, 32}}}};
  const WideResNetConfig wide{.depth = 2, .widths = {32, 48, 64}};
  const ResNetConfig cifar{
      .stem = 16, .depths = {1, 1}, .widths = {16, 32}, .narrowing = 0, .last_stride = 1, .small_stem = true};
  for (const Build& trunk :
       std::vector<Build>{std::bind_front(densenet_trunk, dense), std::bind_front(vgg_trunk, vgg),
                          std::bind_front(wide_resnet_trunk, wide), std::bind_front(resnet_trunk, cifar)}) {
    expect_plain_results(
        [&](const nn::Parameters& p) {
          return nn::series({trunk(p), gem_pooling(at::full({1}, 3.0, p.execution().device))});
        },
        {2, 3, 37, 22}, 0.3);
  }
}

TEST_P(Tuned, ClipsResNet) {
  const ClipResNetConfig config{
      .stem = 32, .depths = {1, 2, 1, 1}, .heads = 4, .outputs = 8, .trained_size = 32, .height = 64, .width = 32};
  expect_plain_results([&](const nn::Parameters& p) { return as_layer(make_clip_resnet(config, p)); }, {2, 3, 64, 32},
                       0.3);
}

TEST_P(Tuned, AttentionOverUnequalSequences) {
  nn::Sequences sequences;
  for (const int64_t length : {1, 7, 7, 16, 65, 131}) sequences.append(length);
  for (const int64_t heads : {1, 2, 5}) {  // heads of 80, 40 and 16
    for (const bool causal : {false, true}) {
      const auto build = [&](const nn::Parameters& p) -> nn::Layer {
        const auto layer = nn::attention_sublayer(sublayer(p, 80, 240, 80, causal), heads, causal, p.execution());
        return [=](const at::Tensor& x) { return layer(x, sequences) - x; };
      };
      expect_plain_results(build, {sequences.starts().back(), 80});
    }
  }
}

TEST_P(Tuned, ConvolutionsOfAnyStrideAndSize) {
  for (const int64_t inputs : {3, 32}) {
    for (const int64_t size : {1, 3, 7}) {
      for (const int64_t stride : {1, 2, 3}) {
        const auto build = [&](const nn::Parameters& p) {
          return nn::conv_blocks({{.path = {p.conv_norm("x", inputs, 80, size, stride)}}}, p.execution());
        };
        expect_plain_results(build, {2, inputs, 13, 18}, 0.1);
        expect_plain_results(build, {8, inputs, 1, 2}, 0.15);
      }
    }
  }
}

TEST_P(Tuned, MaxPool) {
  for (const int64_t window : {2, 3}) {
    for (const int64_t height : {1, 8, 11}) {
      const auto build = [&](const nn::Parameters& p) {
        const nn::ConvNorm unchanged{at::eye(32, p.execution().device).view({32, 32, 1, 1})};
        return nn::conv_blocks({{.path = {unchanged}, .pooling = window}}, p.execution());
      };
      expect_plain_results(build, {2, 32, height, 9}, execution.precision == nn::Precision::int8 ? 0.1 : 0.02);
    }
  }
}

TEST_P(Tuned, ConvolutionsWithNoReluAndNoNegativeInput) {
  for (const int64_t size : {1, 3}) {
    const auto build = [&](const nn::Parameters& p) {
      return nn::series({at::relu, nn::convolution(p.conv("x", 80, 48, size), p.execution())});
    };
    expect_plain_results(build, {3, 80, 19, 23});
  }
}

TEST_P(Tuned, BlocksChangeNeitherTheirInputNorItsGradient) {
  const nn::Parameters p = toys::parameters(execution);
  const nn::ConvBlock block{.path = {p.conv_norm("a", 32, 32, 3, 1), p.conv_norm("b", 32, 32, 1, 1)}, .residual = true};
  const nn::DenseLayer layer{p.batch_norm("c", 32), p.conv("d", 32, 16, 1), p.conv("e", 16, 16, 3)};
  for (const nn::Layer& unit : {nn::conv_blocks({block}, execution), nn::dense_block({layer}, execution)}) {
    const auto as_kernels_read = [&](at::IntArrayRef shape) {
      return Random(1)
          .uniform(shape, -1, 1)
          .to(execution.device, execution.operand_type())
          .contiguous(at::MemoryFormat::ChannelsLast);
    };
    const at::Tensor input = as_kernels_read({2, 32, 5, 6}).requires_grad_();
    const at::Tensor output = unit(input);
    const at::Tensor incoming = as_kernels_read(output.sizes());
    output.backward(incoming);
    EXPECT_TRUE(at::equal(input, as_kernels_read(input.sizes())));
    EXPECT_TRUE(at::equal(incoming, as_kernels_read(output.sizes())));
  }
}

// Without the rotation and the balance, int8 would round every other channel to nothing.
TEST_P(Tuned, AHugeChannelLeavesTheOthersTheirEffect) {
  const auto build = [&](const nn::Parameters& p) -> nn::Layer {
    nn::Sublayer weights = sublayer(p, 128, 128, 128, false);
    const at::Tensor sizes = at::ones({128}).index_fill(0, at::tensor({5}, at::kLong), 128).to(p.execution().device);
    weights.inner.weight = weights.inner.weight / sizes;
    return [sizes, mlp = nn::mlp_sublayer(weights, nn::Activation::gelu, p.execution())](const at::Tensor& x) {
      const at::Tensor uneven = x * sizes;
      return mlp(uneven) - uneven;
    };
  };
  expect_plain_results(build, {40, 128});
}

// Every product is as large as it can be, and has the same sign.
TEST_P(Tuned, NoSumOverflows) {
  for (const float sign : {1.0F, -1.0F}) {
    const nn::Layer layer = nn::convolution({at::full({64, 64, 1, 1}, sign, execution.device)}, execution);
    const at::Tensor input = at::ones({1, 64, 2, 2}, execution.device).requires_grad_();
    const at::Tensor output = layer(input).to(at::kFloat);
    EXPECT_TRUE(at::allclose(output, 64 * sign * input, 0.05));
    EXPECT_TRUE(at::allclose(nn::gradients(output, {input})[0], 64 * sign * input, 0.05));
  }
}

TEST_P(Tuned, WholeTowers) {
  expect_plain_results(small_resnet, {3, 3, 45, 38}, 0.25);
  expect_plain_results(small_vit, {3, 3, 30, 36});
}

TEST_P(Tuned, AnItemIsTheSameInAnyBatchOnAnyThreads) {
  if (!execution.device.is_cpu()) GTEST_SKIP() << "cuBLAS and cuDNN choose their kernels by the size of the batch";
  const at::Tensor images = Random(3).uniform({5, 3, 30, 36}, 0, 1);
  const int threads = at::get_num_threads();
  for (const Build& build : std::vector<Build>{small_resnet, small_vit}) {
    const nn::Layer layer = build(toys::parameters(execution));
    const auto with_gradient = [&](const at::Tensor& some) {
      const at::Tensor input = some.clone().requires_grad_();
      const at::Tensor output = layer(input);
      return at::cat({output.detach(), nn::gradients(output.square(), {input})[0].flatten(1)}, 1);
    };
    const at::Tensor together = with_gradient(images);
    at::set_num_threads(threads + 3);
    EXPECT_TRUE(at::equal(with_gradient(images.slice(0, 3, 4))[0], together[3]));
    at::set_num_threads(threads);
  }
}

TEST_P(Tuned, NotANumberIsNeverHidden) {
  const at::Tensor images = at::zeros({1, 3, 30, 36});
  images[0][1][4][5] = NAN;
  for (const Build& build : std::vector<Build>{small_resnet, small_vit}) {
    EXPECT_TRUE(build(toys::parameters(execution))(images.to(execution.device)).isnan().any().item<bool>());
  }
}

INSTANTIATE_TEST_SUITE_P(InstructionSets, Tuned,
                         testing::ValuesIn(std::vector<Tuned::ParamType>{{"avx2", nn::Precision::fp32},
                                                                         {"avx2", nn::Precision::int8_backward},
                                                                         {"avx2", nn::Precision::int8},
                                                                         {"avx512", nn::Precision::fp32},
                                                                         {"avx512_bf16", nn::Precision::bf16},
                                                                         {"avx512_bf16", nn::Precision::int8_backward},
                                                                         {"avx512_bf16", nn::Precision::int8},
                                                                         {"cuda", nn::Precision::bf16}}),
                         [](const auto& info) {
                           std::string name = info.param.first + "_" + std::string(nn::to_string(info.param.second));
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

TEST(Layers, GradientsMatchFiniteDifferences) {
  const nn::Layer layer = small_vit(toys::parameters({}));
  const at::Tensor images = Random(3).uniform({1, 3, 30, 36}, 0, 1);
  const auto [output, gradient] = output_and_gradient(layer, images);
  const at::Tensor step = 0.01 * gradient / gradient.norm();
  const at::Tensor change = (layer(images + step) - layer(images - step)) * Random(5).uniform(output.sizes(), -1, 1);
  EXPECT_NEAR(change.sum().item<double>() / (2 * (gradient * step).sum().item<double>()), 1, 0.01);
}

TEST(Layers, PlainBf16FollowsFp32) {
  const at::Tensor images = Random(3).uniform({2, 3, 30, 36}, 0, 1);
  for (const Build& build : std::vector<Build>{small_resnet, small_vit}) {
    const auto [output, gradient] = output_and_gradient(build(toys::parameters({nn::Precision::bf16, false})), images);
    const auto [expected, expected_gradient] = output_and_gradient(build(toys::parameters({.tuned = false})), images);
    EXPECT_GT(toys::cosine(output, expected), 0.999);
    EXPECT_GT(toys::cosine(gradient, expected_gradient), 0.9);
  }
}

}  // namespace
}  // namespace misrank
