#include <ATen/ATen.h>
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>

#include "misrank/attacks/crafter.h"
#include "misrank/attacks/naturalness.h"
#include "misrank/attacks/objectives.h"
#include "misrank/attacks/planning.h"
#include "misrank/attacks/views.h"
#include "misrank/nn/autograd.h"
#include "toys.h"

namespace misrank {
namespace {

class VlpAttack : public testing::Test {
 protected:
  Crafted craft(AttackRequest request, Batch queries = toys::batch({0, 1, 4})) const {
    request.name = "vlp-attack";
    return Crafter(plan_attack(request, true), {model}, toys::corpus(), {language}).craft(queries);
  }

  /// The mean cosine of the clean images to the attacked captions.
  double similarity(const Crafted& crafted) const {
    const at::Tensor images = model.encode_image(toys::batch({0, 1, 4}).images);
    double sum = 0;
    for (int64_t i = 0; i < 3; ++i) sum += model.encode_text(crafted.captions[i]).mv(images[i]).mean().item<double>();
    return sum / 3;
  }

  Model model = toys::image_text_model();
  Model language = toys::language_model();
  WordBridge bridge{{&model, &language}};
  Batch batch = toys::batch({4});  // "A small dog runs on the grass", "the dog sits on a zebra"
};

TEST_F(VlpAttack, TheBridgeOpensOnlyWordsThatAreOneTokenForAll) {
  EXPECT_THAT(bridge.words(), testing::Not(testing::Contains("zebra")));
  const auto openings = bridge.openings(toys::caption("The zebra unknown eats"));
  ASSERT_EQ(openings.size(), 2);
  EXPECT_EQ(bridge.words()[openings[0].original], "the");
  EXPECT_EQ(openings[1].word, 3);
  EXPECT_THAT(openings[1].positions, testing::ElementsAre(3, 5));  // after a start token and two pieces of "zebra"
}

TEST_F(VlpAttack, ASureSoftCaptionIsTheCaption) {
  SoftCaptions captions(bridge, batch.queries,
                        {.initial_logit = 100, .temperature = 1, .learning_rate = 0, .momentum = 0});
  const at::Tensor sample = captions.sample();
  const std::vector<std::string> texts = texts_of(batch.queries[0].captions);
  EXPECT_TRUE(at::allclose(model.encode_vectors(captions.vectors(0, sample), captions.tokens(0).sequences),
                           model.encode_text(texts), 0, 1e-5));

  const auto terms =
      Naturalness(bridge, 1, captions, inverse_document_frequencies(bridge.readers()[1], toys::corpus()))(sample);
  const Tokens tokens = language.tokenize(std::vector{texts[1]});
  const at::Tensor logits = language.language->logits(
      language.language->states(language.language->embedding()(tokens.ids), tokens.sequences));
  EXPECT_NEAR(terms.surprise[1].item<double>(),
              at::cross_entropy_loss(logits.slice(0, 0, -1), tokens.ids.slice(0, 1)).item<double>(), 1e-4);
  EXPECT_NEAR(terms.similarity[1].item<double>(), 1, 1e-5);
}

TEST_F(VlpAttack, EveryTextTermHasTheGradientOfItsFiniteDifferences) {
  SoftCaptions captions(bridge, batch.queries,
                        {.initial_logit = 3, .temperature = 1, .learning_rate = 0, .momentum = 0});
  const Naturalness naturalness(bridge, 1, captions, inverse_document_frequencies(bridge.readers()[1], toys::corpus()));
  const at::Tensor image = model.encode_image(batch.images);
  const std::vector<std::function<at::Tensor(const at::Tensor&)>> terms{
      [&](const at::Tensor& sample) {
        return model.encode_vectors(captions.vectors(0, sample), captions.tokens(0).sequences) * image;
      },
      [&](const at::Tensor& sample) { return naturalness(sample).surprise; },
      [&](const at::Tensor& sample) { return naturalness(sample).similarity; }};
  const at::Tensor sample = captions.sample();
  for (const auto& term : terms) {
    const at::Tensor gradient = nn::gradients(term(sample), {sample})[0];
    EXPECT_GT(gradient.abs().sum(1).min().item<double>(), 0);  // at every open word
    const at::Tensor step = 0.005 * gradient / gradient.norm();
    EXPECT_NEAR(
        (term(sample + step) - term(sample - step)).sum().item<double>() / (2 * (gradient * step).sum().item<double>()),
        1, 0.03);
  }
}

TEST_F(VlpAttack, CaptionsChangeByTheGradientAlone) {
  const Crafted clean = craft({.max_words = "0"});
  const std::vector<std::string> no_losses{"adversarial_weight=0", "fluency_weight=0", "similarity_weight=0",
                                           "cross_modal_weight=0"};
  EXPECT_EQ(craft({.eps = "0", .settings = no_losses}).captions, clean.captions);

  const Crafted attacked = craft({.eps = "0", .settings = {"fluency_weight=0", "similarity_weight=0"}});
  EXPECT_LT(similarity(attacked), similarity(clean) - 0.02);
  EXPECT_EQ(attacked.cost.text_backward, 50 * 6);
  EXPECT_EQ(attacked.cost.image_forward, 0);
  EXPECT_EQ(clean.cost.text_forward, 0);
}

TEST_F(VlpAttack, NarrowingEndsAtTheWordBudget) {
  SoftCaptions captions(bridge, batch.queries,
                        {.initial_logit = 13, .temperature = 1, .learning_rate = 0.3, .momentum = 0.6});
  captions.narrow(WordBudget("1"), 0);
  EXPECT_EQ(captions.open_words(), 7 + 5);
  captions.narrow(WordBudget("1"), 0.5);
  EXPECT_EQ(captions.open_words(), 4 + 3);
  captions.narrow(WordBudget("1"), 1);
  EXPECT_EQ(captions.open_words(), 2);
}

TEST_F(VlpAttack, CaptionsWithNothingToChangeStay) {
  batch.queries[0].captions = {toys::caption("zebra")};
  EXPECT_THAT(craft({}, batch).captions[0], testing::ElementsAre("zebra"));
}

TEST_F(VlpAttack, EverySettingMatters) {
  batch.queries[0].captions.pop_back();  // a lone caption has rewordings for views
  const Crafted usual = craft({}, batch);
  for (const Setting& setting : plan_attack({.name = "vlp-attack"}, true).info->settings) {
    const double value = parse_number(to_string(setting.default_value)).value_or(0);
    const bool whole = std::holds_alternative<int64_t>(setting.default_value);
    const Crafted changed =
        craft({.settings = {fmt::format("{}={}", setting.name, whole ? value + 2 : value / 20)}}, batch);
    EXPECT_FALSE(at::equal(changed.images, usual.images)) << setting.name;
  }
  batch.queries[0].captions[0].paraphrases = {"the cat sits"};
  EXPECT_FALSE(at::equal(craft({}, batch).images, usual.images));
}

TEST_F(VlpAttack, UnchangedViewsShareOnePass) {
  const Crafted shared = craft({.max_words = "0", .settings = {"diversity=0"}}, batch);
  EXPECT_EQ(shared.cost.image_backward, 10);
  EXPECT_TRUE(
      at::equal(shared.images, craft({.max_words = "0", .settings = {"diversity=0", "inner_passes=1"}}, batch).images));
}

TEST(Contrast, IsInfoNce) {
  const at::Tensor axes = at::eye(2);
  EXPECT_NEAR(contrast(axes[0], axes.slice(0, 1), axes.slice(0, 0, 1), 0.5).item<double>(), -std::log(1 + std::exp(2)),
              1e-6);
}

TEST(Views, DiverseInputsShrinkByAtMostATenth) {
  std::vector<Query> queries;
  queries.reserve(200);
  for (int64_t i = 0; i < 200; ++i) queries.push_back({i, {}, Random(0, i)});
  const at::Tensor areas = diverse_inputs(at::ones({200, 1, 50, 50}), queries, 0.6).sum({1, 2, 3}).round();
  EXPECT_EQ(areas.min().item<double>(), 45 * 45);
  EXPECT_NEAR((areas < 50 * 50).sum().item<double>(), 120, 20);
}

TEST(Views, BenignViewsAreImagesAndMostlyDiffer) {
  const at::Tensor image = toys::corpus().image(0).slice(1, 0, 20);
  Random random(0);
  int changed = 0;
  for (int i = 0; i < 200; ++i) {
    const at::Tensor view = benign_view(image, random);
    ASSERT_EQ(view.sizes(), image.sizes());
    ASSERT_TRUE(at::allclose(view, view.clamp(0, 1), 0, 1e-6));
    changed += at::equal(view, image) ? 0 : 1;
  }
  EXPECT_NEAR(changed, 200 * (1 - std::pow(13.0 / 24, 2)), 20);
}

}  // namespace
}  // namespace misrank
