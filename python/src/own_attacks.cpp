// An attack that is the user's Python function.

#include <ATen/ATen.h>

#include <cmath>

#include "bindings.h"
#include "misrank/nn/autograd.h"
#include "misrank/text/words.h"

namespace misrank::python {
namespace {

using Captions = std::vector<std::vector<std::string>>;

/// The surrogates, as one model that counts what it is sent.
struct CountedModel {
  std::vector<Surrogate> members;
  at::Tensor clean;

  /// An ensemble's embeddings stand side by side, so that a dot product is the mean of its members' cosines.
  template <typename Encode>
  at::Tensor joined(const Encode& encode) const {
    const py::gil_scoped_release released;
    std::vector<at::Tensor> parts;
    parts.reserve(members.size());
    for (const Surrogate& member : members) parts.push_back(encode(member));
    return at::cat(parts, 1) / std::sqrt(static_cast<double>(parts.size()));
  }

  at::Tensor class_scores(const at::Tensor& images) const {
    const py::gil_scoped_release released;
    std::vector<at::Tensor> scores;
    scores.reserve(members.size());
    for (const Surrogate& member : members) {
      scores.push_back(
          nn::input_gradient_only([&](const at::Tensor& x) { return member.class_scores(x).sum(1); }, images));
    }
    return at::stack(scores).mean(0);
  }
};

/// Clipping grey levels, or the change alone, would give a nearly uniform shift, and the model would pass for robust.
void require_whole_images(const at::Tensor& proposed, const at::Tensor& clean, double eps) {
  if (proposed.sizes() != clean.sizes() || !proposed.is_floating_point()) return;  // the crafter refuses those
  const at::Tensor pixels = proposed.detach().to(clean.options());
  const auto mean = pixels.mean().item<double>();
  if (std::isfinite(mean) &&
      (mean > 8 || (std::abs(mean) < 0.02 && (pixels - clean).abs_().mean().item<double>() > 0.1 + 2 * eps))) {
    throw InputError(
        "The attack gave pixels with a mean of {:.3g}. It must give whole images from 0 to 1, not grey levels or the "
        "change alone.",
        mean);
  }
}

class OwnAttack final : public Attack {
 public:
  using Function = Callback<std::pair<at::Tensor, std::optional<Captions>>>;

  OwnAttack(Function function, const Plan& plan, const Context& context)
      : function_(std::move(function)), budget_(plan.budget), context_(context) {}

  Proposal propose(Batch& batch) const override {
    Captions texts;
    std::vector<std::vector<int64_t>> allowed;
    for (const Query& query : batch.queries) {
      texts.emplace_back();
      allowed.emplace_back();
      for (const Caption& caption : query.captions) {
        texts.back().push_back(caption.text);
        allowed.back().push_back(budget_.words.allowed(std::ssize(caption.words)));
      }
    }
    const double eps = budget_.eps();
    const at::Tensor noise =
        batch.draw([&](Random& random, at::IntArrayRef shape) { return random.uniform(shape, -eps, eps); });
    // The function gets a copy, because the budget is measured from the original.
    const auto [images, captions] =
        function_(CountedModel{context_.surrogates, batch.images}, batch.queries.front().random.below(INT32_MAX),
                  batch.images.clone(), texts, eps, allowed, budget_.passes, noise);
    require_whole_images(images, batch.images, eps);
    return {images, captions ? edits(batch, texts, *captions) : std::vector<Edits>()};
  }

 private:
  std::vector<Edits> edits(const Batch& batch, const Captions& clean, const Captions& attacked) const {
    if (!std::ranges::equal(clean, attacked, {}, &Captions::value_type::size, &Captions::value_type::size)) {
      throw InputError("The attack must give as many captions for each image as it was given.");
    }
    if (!budget_.words.any() && clean != attacked) {
      throw InputError("The attack changed captions, and no words may change. Allow some with max_words.");
    }
    std::vector<Edits> all;
    for (size_t i = 0; i < attacked.size(); ++i) {
      for (size_t j = 0; j < attacked[i].size(); ++j) {
        all.push_back(edits_between(batch.queries[i].captions[j], attacked[i][j]));
      }
    }
    return all;
  }

  Function function_;
  Budget budget_;
  const Context& context_;
};

}  // namespace

void bind_own_attacks(py::module_& module) {
  py::class_<CountedModel>(module, "CountedModel")
      .def("encode_image",
           [](const CountedModel& model, const at::Tensor& images) {
             return model.joined([&](const Surrogate& member) {
               return nn::input_gradient_only([&](const at::Tensor& x) { return member.encode_image(x); }, images);
             });
           })
      .def("encode_text",
           [](const CountedModel& model, const std::vector<std::string>& texts) {
             return model.joined([&](const Surrogate& member) { return member.encode_text(texts); });
           })
      .def("clean_embeddings",
           [](const CountedModel& model) {
             return model.joined([&](const Surrogate& member) { return member.encode_clean(model.clean); });
           })
      .def("class_scores", &CountedModel::class_scores);

  py::class_<AttackInfo, std::shared_ptr<AttackInfo>>(module, "OwnAttack")
      .def(py::init([](const std::string& name, const py::object& function) {
        AttackInfo info;
        info.name = name;
        info.words = WordBudget();
        info.is_users_own = true;
        info.make = [callback = OwnAttack::Function(function)](const Plan& plan, const Context& context) {
          return std::make_unique<OwnAttack>(callback, plan, context);
        };
        return info;
      }));
}

}  // namespace misrank::python
