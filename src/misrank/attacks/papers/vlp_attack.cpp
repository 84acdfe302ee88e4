// VLP-attack. For an image's embedding u and each of its soft captions' embeddings v, it raises
//
//   -a u.v - b surprise + c similarity + d (C(u, texts) + C(v, images)) / 2 + g C(u, images),
//
// where C pulls toward unrelated samples and away from the clean sample and its views. docs/attacks.md says where this
// departs from the paper's equations and code, and why.

#include <ATen/ATen.h>

#include <algorithm>

#include "misrank/attacks/naturalness.h"
#include "misrank/attacks/objectives.h"
#include "misrank/attacks/views.h"
#include "misrank/nn/autograd.h"

namespace misrank {
namespace {

/// One surrogate's fixed embeddings for one query.
struct Anchors {
  at::Tensor images;              // the clean image, then its views
  std::vector<at::Tensor> texts;  // for each caption: itself, then its views
  at::Tensor unrelated_images;
  at::Tensor unrelated_texts;
};

class VlpAttack final : public Attack {
 public:
  VlpAttack(const Plan& plan, const Context& context) : plan_(plan), settings_(plan.settings), context_(context) {
    context.corpus.notice_if_fewer(settings_.count("unrelated"));
    if (!plan.budget.words.any()) return;
    bridge_ = std::make_unique<WordBridge>(context);
    idf_ = inverse_document_frequencies(bridge_->readers().back(), context.corpus);
  }

  Proposal propose(Batch& batch) const override {
    std::vector<std::vector<Anchors>> anchors;  // [query, surrogate]
    anchors.reserve(batch.queries.size());
    for (int64_t i = 0; i < std::ssize(batch.queries); ++i) {
      anchors.push_back(anchor(batch.images[i], batch.queries[i]));
    }

    std::unique_ptr<SoftCaptions> captions;
    std::unique_ptr<Naturalness> naturalness;
    if (bridge_) {
      captions =
          std::make_unique<SoftCaptions>(*bridge_, batch.queries,
                                         SoftCaptions::Options{.initial_logit = settings_.number("initial_logit"),
                                                               .temperature = settings_.number("gumbel_temperature"),
                                                               .learning_rate = settings_.number("text_rate"),
                                                               .momentum = settings_.number("text_momentum")});
      naturalness = std::make_unique<Naturalness>(*bridge_, context_.surrogates.size(), *captions, idf_);
    }

    const bool images_move = plan_.budget.levels > 0;
    const int64_t inner = settings_.count("inner_passes");
    SignAscent ascent(batch, plan_, {.momentum = settings_.number("momentum")});
    double done = 0;
    // One pass: a step on the captions. Returns the gradient of the images' embeddings, if they are given.
    const auto pass = [&](const at::Tensor& embeddings) {
      std::vector<at::Tensor> inputs;
      if (images_move) inputs.push_back(embeddings.detach().requires_grad_());
      if (captions) inputs.push_back(captions->sample());
      at::Tensor loss =
          similarity_terms(anchors, images_move ? inputs[0] : at::Tensor(), captions.get(), inputs.back());
      if (captions) {
        const Naturalness::Terms terms = (*naturalness)(inputs.back());
        loss = loss - settings_.number("fluency_weight") * terms.surprise.sum() +
               settings_.number("similarity_weight") * terms.similarity.sum();
      }
      const std::vector<at::Tensor> gradients = nn::gradients(loss, inputs);
      const double progress = ++done / static_cast<double>(plan_.steps * inner);
      if (captions) {
        captions->ascend(captions->slope(inputs.back(), gradients.back()));
        captions->narrow(plan_.budget.words, progress / settings_.number("narrowing"));
      }
      batch.report(progress);
      return gradients[0];
    };
    for (int64_t step = 0; step < plan_.steps; ++step) {
      if (images_move) {
        ascent.step(image_gradient(ascent.images(), batch.queries, pass));
      } else {
        for (int64_t i = 0; i < inner; ++i) pass({});
      }
    }
    return {ascent.images(), captions ? captions->edits() : std::vector<Edits>()};
  }

 private:
  /// The gradient over one step's passes. Those in which DI leaves an image as it is share one trip through the model:
  /// their embeddings are the same, and the backward pass is linear in their gradients.
  at::Tensor image_gradient(const at::Tensor& images, std::vector<Query>& queries,
                            const std::function<at::Tensor(const at::Tensor&)>& pass) const {
    constexpr int64_t together = 5;  // passes, which bounds the memory
    const int64_t inner = settings_.count("inner_passes");
    at::Tensor sum = at::zeros_like(images);
    for (int64_t first = 0; first < inner; first += together) {
      const auto of_passes = [&](const at::Tensor& input) {
        std::vector<at::Tensor> views;
        std::vector<std::vector<int64_t>> rows(std::min(together, inner - first));  // of the views, for each pass
        for (int64_t i = 0; i < input.size(0); ++i) {
          const at::Tensor image = input.narrow(0, i, 1);
          std::optional<int64_t> unchanged;
          for (std::vector<int64_t>& of_pass : rows) {
            const bool diverse = queries[i].random.chance(settings_.number("diversity"));
            if (diverse || !unchanged) views.push_back(diverse ? shrink_and_pad(image, queries[i].random) : image);
            if (!diverse && !unchanged) unchanged = std::ssize(views) - 1;
            of_pass.push_back(diverse ? std::ssize(views) - 1 : unchanged.value_or(0));
          }
        }
        const at::Tensor embeddings = embed_attacked(context_, at::cat(views));
        const at::Tensor slopes = at::zeros_like(embeddings);
        for (const std::vector<int64_t>& of_pass : rows) {
          const at::Tensor chosen = at::tensor(of_pass).to(embeddings.device());
          slopes.index_add_(0, chosen, pass(embeddings.index_select(0, chosen)));
        }
        return embeddings * slopes;
      };
      sum += gradient_of(of_passes, images);
    }
    return sum;
  }

  /// A caption and its views: the paraphrases given for it, or else the image's other captions, or else rewordings.
  std::vector<std::string> text_views(const Caption& caption, Query& query) const {
    std::vector<std::string> views{caption.text};
    views.insert(views.end(), caption.paraphrases.begin(), caption.paraphrases.end());
    if (views.size() > 1) return views;
    for (const Caption& other : query.captions) {
      if (&other != &caption) views.push_back(other.text);
    }
    if (views.size() > 1) return views;
    for (int64_t i = 0; i < settings_.count("rewordings"); ++i) views.push_back(reworded(caption, query.random));
    return views;
  }

  std::vector<Anchors> anchor(const at::Tensor& image, Query& query) const {
    // A view that came out unchanged shares the image's embedding.
    std::vector<at::Tensor> images{image};
    std::vector<int64_t> image_views{0};
    for (int64_t i = 0; i < settings_.count("image_views"); ++i) {
      const at::Tensor view = benign_view(image, query.random);
      image_views.push_back(view.is_same(image) ? 0 : std::ssize(images));
      if (image_views.back() > 0) images.push_back(view);
    }

    // Captions are often each other's views, so each different text is encoded once.
    std::vector<std::string> texts;
    const auto rows_of = [&](const std::vector<std::string>& wanted) {
      std::vector<int64_t> rows;
      for (const std::string& text : wanted) {
        rows.push_back(std::ranges::find(texts, text) - texts.begin());
        if (rows.back() == std::ssize(texts)) texts.push_back(text);
      }
      return at::tensor(rows).to(image.device());
    };
    std::vector<at::Tensor> view_rows;
    view_rows.reserve(query.captions.size());
    for (const Caption& caption : query.captions) view_rows.push_back(rows_of(text_views(caption, query)));

    std::vector<at::Tensor> unrelated_images;  // each of its own size
    std::vector<std::string> unrelated_texts;
    for (const int64_t other : context_.corpus.draw_others(query, settings_.count("unrelated"))) {
      unrelated_images.push_back(context_.corpus.image(other));
      unrelated_texts.push_back(context_.corpus.captions(other).front().text);
    }
    const at::Tensor unrelated_rows = rows_of(unrelated_texts);

    std::vector<Anchors> all;
    for (const Surrogate& surrogate : context_.surrogates) {
      const at::Tensor image_rows = nn::select_rows(surrogate.encode_clean(at::stack(images)), at::tensor(image_views));
      const at::Tensor text_rows = surrogate.encode_clean(texts);
      std::vector<at::Tensor> others{image_rows.slice(0, 0, 0)};
      for (const at::Tensor& other : unrelated_images) others.push_back(surrogate.encode_clean(other.unsqueeze(0)));
      all.push_back({image_rows, {}, at::cat(others), text_rows.index_select(0, unrelated_rows)});
      for (const at::Tensor& rows : view_rows) all.back().texts.push_back(text_rows.index_select(0, rows));
    }
    return all;
  }

  /// The terms with u or v, summed over pairs and surrogates. A side that is not attacked keeps its clean embedding.
  at::Tensor similarity_terms(const std::vector<std::vector<Anchors>>& anchors, const at::Tensor& embeddings,
                              const SoftCaptions* captions, const at::Tensor& sample) const {
    const double temperature = settings_.number("contrast_temperature");
    std::vector<at::Tensor> terms;
    int64_t column = 0;
    for (size_t member = 0; member < context_.surrogates.size(); ++member) {
      const Surrogate& surrogate = context_.surrogates[member];
      const int64_t width = anchors[0][member].images.size(1);
      const at::Tensor us = embeddings.defined() ? embeddings.narrow(1, column, width) : at::Tensor();
      column += width;
      const at::Tensor vs = captions != nullptr ? surrogate.encode_vectors(captions->vectors(member, sample),
                                                                           captions->tokens(member).sequences)
                                                : at::Tensor();
      int64_t pair = 0;
      for (int64_t query = 0; query < std::ssize(anchors); ++query) {
        const Anchors& fixed = anchors[query][member];
        const at::Tensor u = us.defined() ? us[query] : fixed.images[0];
        const at::Tensor within_images = contrast(u, fixed.unrelated_images, fixed.images, temperature);
        for (const at::Tensor& texts : fixed.texts) {
          const at::Tensor v = vs.defined() ? vs[pair++] : texts[0];
          const at::Tensor across = contrast(u, fixed.unrelated_texts, texts, temperature) +
                                    contrast(v, fixed.unrelated_images, fixed.images, temperature);
          terms.push_back(-settings_.number("adversarial_weight") * (u * v).sum() +
                          settings_.number("cross_modal_weight") * across / 2 +
                          settings_.number("intra_modal_weight") * within_images);
        }
      }
    }
    return at::stack(terms).sum();
  }

  const Plan& plan_;
  const Settings& settings_;
  const Context& context_;
  std::unique_ptr<WordBridge> bridge_;  // null when no word may change
  at::Tensor idf_;
};

}  // namespace

AttackInfo vlp_attack() {
  using enum Concern;
  Schedule schedule = ten_even_steps();
  schedule.passes = [](int64_t steps, const Plan& plan) { return double(steps * plan.settings.count("inner_passes")); };
  schedule.moves_captions = true;
  return {
      .name = "vlp-attack",
      .summary = "Optimises an image and its captions together, with contrastive losses for transfer.",
      .source =
          "Wang et al., Exploring Transferability of Multimodal Adversarial Samples for Vision-Language "
          "Pre-training Models with Contrastive Learning, arXiv:2308.12636",
      .levels = 16,
      .words = WordBudget("15%"),
      .schedule = schedule,
      .settings =
          {
              {"adversarial_weight", 8.0, "a: pushes the image and its caption apart"},
              {"fluency_weight", 1.0, "b: keeps the caption likely under the language model", captions},
              {"similarity_weight", 1.0, "c: keeps the caption's BERTScore high", captions},
              {"cross_modal_weight", 1.0, "d: the image-text contrastive loss"},
              {"intra_modal_weight", 1.0, "g: the image-image contrastive loss", images},
              {"contrast_temperature", 0.25, "of both contrastive losses", either, 1e-3},
              {"inner_passes", int64_t{5}, "M: passes, each with a text update, for one image step", either, 1, 1000},
              {"momentum", 1.0, "MI: decay of the image's summed gradients", images, 0, 2},
              {"diversity", 0.6, "DI: the chance that a pass shrinks and pads the image", images, 0, 1},
              {"image_views", int64_t{7}, "benign views of each image", either, 0, 256},
              {"rewordings", int64_t{4}, "views of a caption that has no paraphrases and no siblings", images, 0, 256},
              {"unrelated", int64_t{1}, "other images, each with its first caption, to move toward", either, 1, 256},
              {"initial_logit", 13.0, "of each original word; the others start at 0", captions, 0, 100},
              {"gumbel_temperature", 1.0, "of the soft captions", captions, 1e-3},
              {"text_rate", 0.3, "RMSProp's learning rate", captions, 0, 100},
              {"text_momentum", 0.6, "RMSProp's momentum", captions, 0, 1},
              {"narrowing", 0.5, "the share of the passes over which a caption is narrowed to its word budget",
               captions, 1e-3, 1},
          },
      .needs_text = true,
      .uses_soft_captions = true,
      .uses_paraphrases = true,
      .make = make_attack<VlpAttack>,
  };
}

}  // namespace misrank
