// Times misrank's side of bench/core.py: PGD steps on random weights, with the core alone.
//
//   bench_step MODEL DEVICE PRECISION BATCH STEPS
//
// The precision `auto` is the device's fastest. Prints it, and the seconds of one step for one image.

#include <ATen/ATen.h>

#include <cmath>
#include <iostream>

#include "misrank/attacks/crafter.h"
#include "misrank/attacks/planning.h"
#include "misrank/base/device.h"
#include "misrank/base/error.h"
#include "misrank/base/process.h"
#include "misrank/base/progress.h"
#include "misrank/models/convnet.h"
#include "misrank/models/resnet.h"
#include "misrank/models/siglip.h"

namespace misrank {
namespace {

at::Tensor random_weight(const std::string& name, at::IntArrayRef shape) {
  if (shape.size() == 1) return at::full(shape, name.ends_with("weight") || name.ends_with("var") ? 1.0 : 0.0);
  return at::randn(shape) / std::sqrt(static_cast<double>(c10::multiply_integers(shape.slice(1))));
}

std::shared_ptr<ImageTower> make_tower(const std::string& name, const nn::Parameters& weights) {
  if (name == "siglip") return make_siglip_image({.transformer = {.activation = nn::Activation::gelu_tanh}}, weights);
  if (name == "dinov2") {
    return std::make_shared<Vit>(VitConfig{.transformer = {.width = 384, .heads = 6, .hidden = 1536}, .patch = 14},
                                 weights);
  }
  if (name == "resnet50") return make_convnet({}, resnet_trunk({}, weights), mean_pooling);
  throw InputError("{}: expected siglip, dinov2 or resnet50.", name);
}

void measure(const std::string& name, c10::Device device, const std::string& asked, int64_t size, int64_t steps) {
  const nn::Precision precision = nn::parse_precision(asked).value_or(nn::fastest_precision(device));
  const Model model{.image = make_tower(name, {random_weight, {.precision = precision, .device = device}}),
                    .device = device};
  Crafter crafter(plan_attack({.name = "pgd", .steps = steps}, false), {model}, {});
  double seconds = 0;
  for (int round = 0; round < 2; ++round) {  // the first is a warm-up
    Batch batch{.images = at::rand({size, 3, 224, 224}), .queries = {}};
    for (int64_t i = 0; i < size; ++i) batch.queries.push_back({i, {}, Random(0, i)});
    const Stopwatch stopwatch;
    crafter.craft(batch);
    seconds = stopwatch.seconds();
  }
  std::cout << nn::to_string(precision) << ' ' << seconds / static_cast<double>(size * steps) << '\n';
}

}  // namespace
}  // namespace misrank

int main(int argc, char** argv) try {
  if (argc != 6) throw std::runtime_error("usage: bench_step MODEL DEVICE PRECISION BATCH STEPS");
  const c10::Device device = misrank::find_device(argv[2]);
  const misrank::KeepFreedMemory memory;
  misrank::measure(argv[1], device, argv[3], std::stol(argv[4]), std::stol(argv[5]));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
