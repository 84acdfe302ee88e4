#include "misrank/load/wrapped.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/core/grad_mode.h>
#include <fmt/ranges.h>

#include "misrank/base/error.h"
#include "misrank/base/process.h"
#include "misrank/base/random.h"
#include "misrank/io/safetensors.h"
#include "misrank/nn/autograd.h"

namespace misrank {
namespace {

/// Float rows on the CPU. `function` names their source in errors.
at::Tensor as_rows(const at::Tensor& output, int64_t items, const std::string& function) {
  if (items == 1 && output.dim() == 1) return as_rows(output.unsqueeze(0), items, function);  // after squeeze()
  const bool pooled_map = output.dim() == 4 && output.size(2) == 1 && output.size(3) == 1;
  if ((output.dim() != 2 && !pooled_map) || output.size(0) != items || output.numel() == 0) {
    throw InputError(
        "{} gave shape {} for a batch of {}. Expected one row for each item, [{}, width]: pool or flatten it.",
        function, output.sizes().vec(), items, items);
  }
  if (!output.is_floating_point()) {
    throw InputError("{} gave {} values. Expected floating-point ones.", function, c10::toString(output.scalar_type()));
  }
  return output.flatten(1).to(at::kCPU, at::kFloat);
}

class FunctionTower final : public ImageTower {
 public:
  FunctionTower(std::function<at::Tensor(const at::Tensor&)> function, std::string name, bool any_size = false)
      : function_(std::move(function)), name_(std::move(name)), any_size_(any_size) {}
  at::Tensor features(const at::Tensor& images) const override {
    return as_rows(function_(images), images.size(0), name_);
  }
  bool reads_any_size() const override { return any_size_; }

 private:
  std::function<at::Tensor(const at::Tensor&)> function_;
  std::string name_;
  bool any_size_;
};

Preprocessing preprocessing_of(const Callables& callables) {
  if (!callables.image_size) {
    if (callables.resize) throw InputError("resize would do nothing without image_size. Give both, or neither.");
    return {.filter = Preprocessing::Filter::bicubic};
  }
  const auto [height, width] = *callables.image_size;
  const int64_t longer = std::max(height, width);
  const int64_t side = callables.resize.value_or(longer);
  if (std::min(height, width) < 1 || side < longer || side > 8192) {
    throw InputError("image_size must be from 1 to 8192, and resize no smaller than it.");
  }
  constexpr auto bicubic = Preprocessing::Filter::bicubic;
  if (callables.resize) {
    return {.height = height, .width = width, .short_side = side, .filter = bicubic, .round_crop = true};
  }
  return {.height = height, .width = width, .squashed_height = height, .squashed_width = width, .filter = bicubic};
}

/// The same first image in every batch, beside a second that depends on `companion`.
at::Tensor probe_images(const Model& model, int companion) {
  const Preprocessing& input = model.preprocessing;
  const std::array<int64_t, 3> shape{3, input.height > 0 ? input.height : 224, input.width > 0 ? input.width : 224};
  return at::stack({Random(0).uniform(shape, 0, 1), Random(1).uniform(shape, 0, companion == 0 ? 1 : 0.2)});
}

std::vector<std::string> probe_texts(int companion) {
  return {"a dog runs on the grass", companion == 0 ? "two men" : "a cat"};
}

using Trial = std::function<at::Tensor(int companion)>;

bool differs(const at::Tensor& first, const at::Tensor& again, double tolerance) {
  return again.sizes() != first.sizes() || ((again[0] - first[0]).norm() > tolerance * first[0].norm()).item<bool>();
}

bool ever_differs(const Trial& trial, const at::Tensor& first) {
  constexpr int tries = 16;
  for (int i = 0; i < tries; ++i) {
    if (differs(first, trial(0), 1e-4)) return true;
  }
  return false;
}

/// Refuses a function that mixes the items of a batch. `first` is its result for companion 0.
bool is_random(const Trial& trial, const at::Tensor& first, const std::string& function) {
  const at::Tensor beside_another = trial(1);
  if (!differs(first, beside_another, 1e-4)) return false;
  if (differs(first, trial(0), 1e-4)) return true;
  // Half precision rounds differently when padding changes a batch's shape.
  if (differs(first, beside_another, 0.02)) {
    if (ever_differs(trial, first)) return true;
    throw InputError(
        "{} gives an item a result that depends on the rest of its batch, as batch norm does in training "
        "mode. Call .eval() on the model, and mask any padding.",
        function);
  }
  return false;
}

void require_gradients(const Model& model, bool of_class_scores) {
  const at::Tensor images = probe_images(model, 0).slice(0, 0, 1).requires_grad_();
  const at::Tensor embedding = of_class_scores ? model.classify(images) : model.encode_image(images);
  if (!embedding.requires_grad() || !nn::gradients(embedding, {images})[0].defined()) {
    throw GradientError(
        "{}: the output of {} has no gradient with respect to the images. Remove torch.no_grad(), "
        ".detach() and any trip through NumPy or Pillow, or make this model the target.",
        model.name, of_class_scores ? "class_scores" : "encode_image");
  }
}

}  // namespace

Model wrap(const Callables& callables) {
  if (!callables.encode_image && !callables.encode_text && !callables.class_scores) {
    throw InputError("A model needs encode_image, encode_text or class_scores. Give at least one.");
  }
  Model model{.name = callables.name, .preprocessing = preprocessing_of(callables)};
  if (callables.encode_image) {
    model.image =
        std::make_shared<FunctionTower>(callables.encode_image, model.name + ": encode_image", !callables.image_size);
  }
  if (callables.encode_text) {
    model.text_features = [function = callables.encode_text,
                           name = model.name + ": encode_text"](const std::vector<std::string>& texts) {
      return as_rows(function(texts), std::ssize(texts), name);
    };
  }
  if (callables.class_scores) {
    model.class_scores = [tower = FunctionTower(callables.class_scores, model.name + ": class_scores")](
                             const at::Tensor& images) { return tower.features(images); };
  }
  return model;
}

ModelSource probe(const Model& model, bool identify) {
  const at::NoGradGuard no_gradients;
  std::map<std::string, Trial> trials;
  const auto on_images = [&](at::Tensor (Model::*method)(const at::Tensor&) const) {
    return [&model, method](int companion) {
      const at::Tensor images = probe_images(model, companion);
      at::Tensor rows = (model.*method)(images);
      if (!images.equal(probe_images(model, companion))) {
        throw InputError("{} changes its input in place, which would spoil the clean images. Work on images.clone().",
                         model.name);
      }
      return rows;
    };
  };
  if (model.image) trials["encode_image"] = on_images(&Model::encode_image);
  if (model.reads_text()) trials["encode_text"] = [&](int other) { return model.encode_text(probe_texts(other)); };
  if (model.class_scores) trials["class_scores"] = on_images(&Model::classify);
  std::map<std::string, int64_t> widths;
  std::string random_function;
  for (const auto& [function, trial] : trials) {
    const at::Tensor first = trial(0);
    widths[function] = first.size(1);
    if (is_random(trial, first, model.name + ": " + function)) random_function = function;
  }
  if (model.image && model.reads_text() && widths["encode_image"] != widths["encode_text"]) {
    throw InputError("{}: encode_image gives rows of shape [{}], and encode_text [{}]. Project both to one space.",
                     model.name, widths["encode_image"], widths["encode_text"]);
  }

  ModelSource source = outline(model, wrapped_architecture);
  source.wrapped = true;
  source.load = [model](const nn::Execution&, Towers) { return model; };
  source.require_gradients = [model](bool of_class_scores) { require_gradients(model, of_class_scores); };
  source.classes = widths["class_scores"];
  source.hash = model.name;
  source.random_function = random_function;
  if (!identify || !random_function.empty()) return source;

  const RestoreThreads threads(1);  // so that rounding does not depend on --threads
  std::string behaviour = source.pipeline;
  for (const auto& [function, trial] : trials) behaviour += hash_values(trial(0));
  source.hash = hash_bytes(behaviour);
  return source;
}

void look_for_randomness(ModelSource& source) {
  const at::NoGradGuard no_gradients;
  const Model model = source.load({}, {});
  const auto look = [&](const char* function, at::Tensor (Model::*method)(const at::Tensor&) const) {
    const Trial trial = [&](int companion) { return (model.*method)(probe_images(model, companion)); };
    if (ever_differs(trial, trial(0))) source.random_function = function;
  };
  if (model.class_scores) look("class_scores", &Model::classify);
  if (model.image) look("encode_image", &Model::encode_image);
}

}  // namespace misrank
