// What makes each image attack that attack: the images that it shows the model, and the steps that it takes.

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include "misrank/attacks/crafter.h"
#include "misrank/attacks/crops.h"
#include "misrank/attacks/papers/dra.h"
#include "misrank/attacks/planning.h"
#include "misrank/attacks/set_guidance.h"
#include "toys.h"

namespace misrank {
namespace {

class Watched : public testing::Test {
 protected:
  /// The change, in grey levels.
  at::Tensor craft(const AttackRequest& request) {
    seen.clear();
    Batch copy = batch;
    crafted = Crafter(plan_attack(request, true), {watched}, toys::corpus(), toys::languages()).craft(copy);
    return crafted.images - (batch.images * 255).round();
  }

  /// Of minus the cosine to these texts, summed.
  at::Tensor gradient(const at::Tensor& image, const std::vector<std::string>& texts) const {
    return gradient_of([&](const at::Tensor& x) { return -model.encode_image(x) * model.encode_text(texts).sum(0); },
                       image);
  }

  static double agreement(const at::Tensor& a, const at::Tensor& b) {
    return (a.sign() == b.sign()).to(at::kDouble).mean().item<double>();
  }

  Model model = toys::image_text_model();
  std::vector<at::Tensor> seen;  // each [1, 3, side, side]
  Model watched = toys::model_of([this](const at::Tensor& images) {
    for (const at::Tensor& image : images.detach().split(1)) seen.push_back(image);
    return model.image->features(images);
  });
  // No pixel is near 0 or 1, so nothing is clipped.
  Batch batch{(toys::batch({0}).images * 127 + 64).round() / 255, toys::batch({0}).queries};
  std::vector<std::string> captions = texts_of(batch.queries[0].captions);
  Crafted crafted;
};

TEST_F(Watched, TiFgsmFollowsTheBlurredGradient) {
  const at::Tensor line = (-0.5 * at::linspace(-3, 3, 15).square()).exp();
  const at::Tensor blurred = at::conv2d(gradient(batch.images, captions).transpose(0, 1),
                                        at::outer(line, line).view({1, 1, 15, 15}), {}, 1, 7);
  EXPECT_GT(agreement(craft({.name = "ti-fgsm", .steps = 1, .settings = {"diversity=0"}}), blurred.transpose(0, 1)),
            0.999);
}

TEST_F(Watched, SiNiFgsmLooksAheadAtFiveBrightnesses) {
  craft({.name = "si-ni-fgsm", .alpha = "2/255", .steps = 2});
  at::Tensor sum = at::zeros_like(batch.images);
  for (int i = 0; i < 5; ++i) sum += gradient(batch.images / (1 << i), captions) / (1 << i);
  const at::Tensor ahead = batch.images + 2.0 / 255 * (sum.sign() + sum / sum.abs().mean());
  ASSERT_EQ(seen.size(), 10);
  for (int i = 0; i < 5; ++i) EXPECT_LT((seen[5 + i] * (1 << i) - ahead).abs().mean().item<double>(), 1e-5);
}

TEST_F(Watched, CoAttackStartsAboveTheImageAndFollowsItsLastNewCaption) {
  const at::Tensor change = craft({.name = "co-attack", .eps = "8/255", .alpha = "16/255", .steps = 1});
  const at::Tensor start = seen.at(1);
  EXPECT_GE((start - batch.images).min().item<double>(), 0);
  const auto kl = [](const at::Tensor& a, const at::Tensor& b) {
    return at::kl_div(b.to(at::kDouble).log_softmax(1), a.to(at::kDouble).softmax(1), at::Reduction::Sum);
  };
  const at::Tensor caption = model.encode_text({crafted.captions[0].back()});
  const auto loss = [&](const at::Tensor& x) {
    return kl(model.encode_image(batch.images), model.encode_image(x)) + 3 * kl(caption, model.encode_image(x));
  };
  EXPECT_GT(agreement(change, gradient_of(loss, start)), 0.999);
}

TEST_F(Watched, SepAttackIsItsTwoHalves) {
  const at::Tensor images = craft({.name = "sep-attack", .max_words = "0"});
  craft({.name = "bert-attack"});
  const auto words = crafted.captions;
  EXPECT_TRUE(at::equal(craft({.name = "sep-attack"}), images));
  EXPECT_EQ(crafted.captions, words);
}

TEST(CoAttack, TheFusedVariantMovesTheFusedState) {
  const Model model = toys::fused_model();
  const auto moved = [&](const AttackRequest& request) {
    Batch batch = toys::batch({0});
    batch.images = at::upsample_nearest2d(batch.images, {2 * toys::side, 2 * toys::side});
    const Crafted crafted =
        Crafter(plan_attack(request, true), {model}, toys::corpus(), toys::languages()).craft(batch);
    const auto fused = [&](const at::Tensor& image, const std::string& text) {
      const Tokens tokens = model.tokenize(std::vector{text});
      return model.fusion->look_at(model.fusion->image_states(image)[0])(model.fusion->text_states(tokens),
                                                                         tokens.sequences);
    };
    return divergence(fused(batch.images, batch.queries[0].captions.back().text),
                      fused(to_unit_range(crafted.images), crafted.captions[0].back()), {32})
        .item<double>();
  };
  const double fused = moved({.name = "co-attack", .eps = "8/255", .max_words = "0", .settings = {"states=fused"}});
  EXPECT_GT(fused, 1.5 * moved({.name = "co-attack", .eps = "8/255", .max_words = "0"}));
  EXPECT_GT(moved({.name = "co-attack", .eps = "8/255", .settings = {"states=fused"}}),
            moved({.name = "bert-attack", .settings = {"states=fused"}}));
}

TEST_F(Watched, SgaMovesFiveScalesAwayFromAllTheReworded) {
  craft({.name = "sga", .eps = "0"});
  const std::vector<std::string> reworded = crafted.captions[0];
  ASSERT_NE(reworded, captions);
  const at::Tensor change =
      craft({.name = "sga", .eps = "8/255", .alpha = "17/255", .steps = 1, .settings = {"noise=0"}});
  const at::Tensor aim = model.encode_text(reworded).sum(0);
  const auto loss = [&](const at::Tensor& x) {
    std::vector<at::Tensor> views{x};
    for (const int64_t side : {16, 24, 40, 48}) {
      views.push_back(
          at::upsample_bicubic2d(at::upsample_bicubic2d(x, {side, side}, false).clamp(0, 1), {32, 32}, false));
    }
    return -model.encode_image(at::cat(views)) * aim;
  };
  EXPECT_GT(agreement(change, gradient_of(loss, seen.at(1))), 0.999);
  // Its captions answer to the image that it ends with.
  EXPECT_LT((seen.back() - to_unit_range(crafted.images)).abs().max().item<double>(), 1e-6);
}

TEST_F(Watched, DraTakesItsGradientAtThePointWithTheBestTrial) {
  for (const std::string name : {"dra", "sa-aet"}) {
    craft({.name = name, .steps = 2, .max_words = "0"});
    ASSERT_EQ(seen.size(), 20);  // five scales; five points, their five trials, and five scales
    const at::Tensor trials = at::cat(at::TensorList(seen).slice(10, 5));
    at::Tensor aim = model.encode_text(captions).sum(0);
    if (name == "sa-aet") {
      std::vector<at::Tensor> all(6);
      for (int64_t i = 0; i < 6; ++i) all[i] = model.encode_text(texts_of(toys::corpus().captions(i)));
      const at::Tensor leading = std::get<2>(at::linalg_svd(at::cat(all)))[0];
      aim = aim - aim.dot(leading) * leading;
    }
    EXPECT_TRUE(at::equal(seen[15], seen[5 + model.encode_image(trials).mv(aim).argmin().item<int64_t>()])) << name;
    EXPECT_EQ((trials - batch.images).abs().max().item<double>() > 8.001 / 255, name == "dra");
  }
}

TEST(SaAet, LeavesOutTheCaptionsLeadingDirection) {
  const Model model = toys::image_text_model();
  std::vector<at::Tensor> all(6);
  for (int64_t i = 0; i < 6; ++i) all[i] = model.encode_text(texts_of(toys::corpus().captions(i)));
  const Context context{{Surrogate(model, {}, std::make_shared<Cost>())}, toys::corpus()};
  EXPECT_NEAR(std::abs(toys::cosine(leading_directions(context, 0.4).complete()[0],
                                    std::get<2>(at::linalg_svd(at::cat(all)))[0])),
              1, 1e-6);
}

TEST(SaAet, WeighsTheCleanImageMost) {
  Random random(0);
  for (int i = 0; i < 1000; ++i) {
    const bool ordered = i % 2 == 0;
    const auto [current, clean, previous] = draw_triangle_point(random, ordered);
    ASSERT_EQ(current + clean + previous, 100);
    ASSERT_GT(std::min({current, clean, previous}), 0);
    ASSERT_TRUE(!ordered || (current < previous && previous < clean));
  }
}

TEST_F(Watched, SadcaFirstMovesTowardTheCaptionsForAnAnchor) {
  craft({.name = "sadca", .steps = 1, .settings = {"rounds=1", "views=1", "negatives=0"}});
  ASSERT_EQ(seen.size(), 1 + 5 + 1 + 1);
  const at::Tensor cosines = model.encode_image(at::cat(seen)).mv(model.encode_text(captions).mean(0));
  EXPECT_GT(cosines[6].item<double>(), cosines[0].item<double>() + 0.01);
}

TEST_F(Watched, SadcaLeavesJoinedCaptionsForUnrelatedOnes) {
  batch.queries[0].captions.pop_back();
  Corpus two = toys::corpus();
  two.size = 2;
  two.captions = [](int64_t) { return std::vector{toys::caption("a red bird")}; };
  const Plan plan = plan_attack({.name = "sadca",
                                 .alpha = "17/255",
                                 .steps = 1,
                                 .max_words = "0",
                                 .settings = {"rounds=1", "views=1", "negatives=1"}},
                                true);
  const at::Tensor change = Crafter(plan, {watched}, two).craft(batch).images - batch.images * 255;
  const at::Tensor expected =
      2 * gradient(seen.at(0), {captions[0] + " " + captions[0]}) - 0.4 * gradient(seen[0], {"a red bird"});
  EXPECT_GT(agreement(change, expected), 0.999);
}

TEST(Sadca, ViewsShowFortyToEightyPercentOfTheImage) {
  Random random(0);
  const at::Tensor image = at::full({1, 3, 60, 60}, 0.5);
  for (int i = 0; i < 100; ++i) {
    const at::Tensor touched = gradient_of([&](const at::Tensor& x) { return altered_crop(x, random); }, image) != 0;
    ASSERT_NEAR(touched.to(at::kDouble).mean().item<double>(), 0.6, 0.22);
  }
}

TEST(Corpus, OthersAreOfOtherPhotos) {
  Corpus corpus = toys::corpus();
  corpus.alike = [](int64_t) { return std::vector<int64_t>{1, 2, 4}; };
  Query query{2, {}, Random(0)};
  EXPECT_THAT(corpus.draw_others(query, 20), testing::UnorderedElementsAre(0, 3, 5));
}

}  // namespace
}  // namespace misrank
