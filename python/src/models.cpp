#include "bindings.h"
#include "misrank/kernels/kernels.h"
#include "misrank/load/checkpoint.h"
#include "misrank/load/wrapped.h"
#include "misrank/runs/setup/machine.h"

namespace misrank::python {
namespace {

HeldModel load(const std::string& name, const std::string& precision, const std::string& device) {
  const Session session;
  Options options;
  options.precision = precision;
  options.device = device;
  const nn::Execution execution = Machine(options, true).crafting;
  ModelSource source = open_checkpoint(name);
  const Model model = source.load(execution, {});
  source.load = [=, again = source.load](const nn::Execution& wanted, Towers towers) {
    return wanted == execution ? model : again(wanted, towers);
  };
  return {model, std::make_shared<const ModelSource>(source)};
}

HeldModel wrap_callables(const std::string& name, const py::object& image, const py::object& text,
                         const py::object& scores, std::optional<std::array<int64_t, 2>> image_size,
                         std::optional<int64_t> resize) {
  Callables callables{name, {}, {}, {}, image_size, resize};
  if (!image.is_none()) callables.encode_image = Callback<at::Tensor>(image);
  if (!text.is_none()) callables.encode_text = Callback<at::Tensor>(text);
  if (!scores.is_none()) callables.class_scores = Callback<at::Tensor>(scores);
  return {wrap(callables), nullptr};
}

std::vector<TokenIds> tokenize(const HeldModel& held, const std::vector<std::string>& texts) {
  if (!held.model.tokenizer) {
    throw InputError("{} has no tokenizer. Use a text model from misrank.load.", held.model.name);
  }
  std::vector<TokenIds> ids;
  ids.reserve(texts.size());
  for (const std::string& text : texts) ids.push_back(held.model.tokenizer->encode(text));
  return ids;
}

/// Over the last dimension of its input.
nn::Layer frozen_linear(const at::Tensor& weight, const std::optional<at::Tensor>& bias) {
  return [layer = nn::linear({weight, bias.value_or(at::Tensor())}, {})](const at::Tensor& input) {
    const at::Tensor rows = layer(input.reshape({-1, input.size(-1)})).contiguous();
    std::vector<int64_t> shape = input.sizes().vec();
    shape.back() = rows.size(1);
    return rows.view(shape);
  };
}

/// Nothing, if the kernels do not cover this convolution.
std::optional<nn::Layer> frozen_convolution(const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                                            const std::vector<int64_t>& stride, const std::vector<int64_t>& padding) {
  const int64_t size = weight.size(2);
  const bool covered = nn::Execution().kernels() != nullptr && weight.size(0) % kernels::alignment == 0 &&
                       weight.size(1) % kernels::alignment == 0 && size % 2 == 1 && weight.size(3) == size &&
                       stride.front() == stride.back() && padding == std::vector{size / 2, size / 2};
  if (!covered) return std::nullopt;
  return nn::convolution({.weight = weight, .stride = stride.front(), .bias = bias.value_or(at::Tensor())}, {});
}

/// One call of a model, in the caller's own gradient mode. Our own layers are not for autocast to change, and
/// give their results where the images are.
template <typename Input>
auto calling(at::Tensor (Model::*method)(const Input&) const) {
  return [method](const HeldModel& held, const Input& input) {
    const py::gil_scoped_release released;
    const c10::impl::ExcludeDispatchKeyGuard autocast(held.source ? c10::autocast_dispatch_keyset
                                                                  : c10::DispatchKeySet());
    if constexpr (std::is_same_v<Input, at::Tensor>) {
      if (held.source) return (held.model.*method)(input.to(held.model.device)).to(input.device());
    }
    return (held.model.*method)(input).cpu();
  };
}

}  // namespace

std::shared_ptr<const ModelSource> HeldModel::open(const std::string& name, bool identify) const {
  ModelSource opened = source ? *source : probe(model, identify);
  if (name.contains(".py:") && opened.name != "model") opened.own_name = opened.name;
  opened.name = name;
  opened.require_gradients = [name, check = opened.require_gradients](bool of_class_scores) {
    try {
      check(of_class_scores);
    } catch (const InputError&) {
      throw;
    } catch (...) {
      throw GradientError(
          "{}: runs, but fails when its gradient is taken: {} Mend that, or make this model the target.", name,
          runtime_error_in_flight());
    }
  };
  return std::make_shared<const ModelSource>(opened);
}

void bind_models(py::module_& module) {
  py::class_<nn::Layer>(module, "Layer")
      .def_static("linear", frozen_linear)
      .def_static("convolution", frozen_convolution)
      .def("__call__", &nn::Layer::operator(), py::call_guard<py::gil_scoped_release>());
  py::class_<HeldModel>(module, "Model")
      .def_static("load", load)
      .def_static("wrap", wrap_callables)
      .def("encode_image", calling(&Model::encode_image))
      .def("encode_text", calling(&Model::encode_text))
      .def("class_scores", calling(&Model::classify))
      .def("tokenize", tokenize)
      .def_property_readonly("image_size", [](const HeldModel& held) {
        const Preprocessing& input = held.model.preprocessing;
        return input.height > 0 ? std::optional(std::pair(input.height, input.width)) : std::nullopt;
      });
}

}  // namespace misrank::python
