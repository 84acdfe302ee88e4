#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include "misrank/attacks/crafter.h"
#include "misrank/attacks/gradient_check.h"
#include "misrank/attacks/planning.h"
#include "misrank/attacks/ranking/loss.h"
#include "misrank/base/error.h"
#include "toys.h"

namespace misrank {
namespace {

using Scores = std::vector<float>;

RankingLoss make_loss(const char* metric, Answers answers, int64_t candidate_count,
                      std::optional<float> threshold = {}) {
  return {*find_metric(metric), {.answers = std::move(answers), .threshold = threshold}, candidate_count, 0};
}

TEST(RankingLoss, RecallCrossesItsMarginsInTurnAndIgnoresJunk) {
  RankingLoss loss = make_loss("recall@5", {.right = {0, 1}, .junk = {2}}, 6);
  const Severity first = loss.update(Scores{0.5, 0.8, 9, 0.7, 0.3, 0.1});
  EXPECT_EQ(first.level, 0);
  EXPECT_NEAR(first.margin, 0.7 - 0.8, 1e-6);

  const Severity second = loss.update(Scores{0.5, 0.7, 9, 0.7, 0.3, 0.1});  // a tie is a loss
  EXPECT_EQ(second.level, 1);
  EXPECT_NEAR(second.margin, 0.3 - 0.7, 1e-6);
  EXPECT_TRUE(loss.holds_level());

  EXPECT_GT(loss.update(Scores{0.5, 0.7, 9, 0.6, 0.6, 0.1}), second);  // nearer to the second margin, but first again
  EXPECT_FALSE(loss.holds_level());
  EXPECT_FALSE(loss.is_done());
  loss.update(Scores{0, 0, 9, 0.6, 0.6, 0.1});
  EXPECT_TRUE(loss.is_done());  // there are only three irrelevant items
}

TEST(RankingLoss, PrecisionPushesOutTheLastRelevantItemOfTheTopK) {
  RankingLoss loss = make_loss("precision@5", {{0, 1, 2}}, 9);
  const Severity severity = loss.update(Scores{0.9, 0.8, 0.7, 0.75, 0.6, 0.5, 0.4, 0.3, 0.2});
  EXPECT_NEAR(loss.update(Scores{0.9, 0.8, 0.55, 0.75, 0.6, 0.5, 0.4, 0.3, 0.2}).margin, 0.5 - 0.55, 1e-6);
  EXPECT_EQ(severity.level, 1);
}

TEST(RankingLoss, DetectionIsAgainstTheThreshold) {
  RankingLoss loss = make_loss("detected", {{1}}, 3, 0.6F);
  EXPECT_NEAR(loss.update(Scores{0.9, 0.8, 0.1}).margin, -0.2, 1e-6);
  Scores gradient(3);
  loss.write_gradient(0.1, {}, gradient);
  EXPECT_THAT(gradient, testing::ElementsAre(0, -1, 0));
  loss.update(Scores{0, 0.6, 0.1});
  EXPECT_TRUE(loss.is_done());
}

TEST(RankingLoss, ThePrecisionGradientIsThatOfLogisticRanks) {
  const Scores scores{0.9, 0.5, 0.3, 0.8, 0.6, 0.35, 0.1};
  RankingLoss loss = make_loss("map", {{0, 1, 2}}, 7);
  loss.update(scores);
  Scores actual(7);
  loss.write_gradient(0.3, {}, actual);

  // The counts have their exact values and the logistic function's slope.
  const at::Tensor input = at::tensor(scores).requires_grad_();
  const at::Tensor differences = input.slice(0, 3) - input.slice(0, 0, 3).unsqueeze(1);
  const at::Tensor smooth = (differences / (0.3 * loss.get_spread())).sigmoid().sum(1);
  const at::Tensor found = at::arange(1, 4);
  (-found / (found + (differences >= 0).sum(1) + smooth - smooth.detach())).sum().backward();
  EXPECT_GT(toys::cosine(at::tensor(actual), input.grad()), 0.99999);
}

/// A linear classifier, whose worst case in the budget is known exactly: the best class to move toward is seldom the
/// runner-up.
class LinearClassifier : public testing::Test {
 protected:
  static constexpr int64_t class_count = 12;

  Model make_model() const {
    return {.name = "linear", .class_scores = [weights = weights_](const at::Tensor& images) {
              return (images.flatten(1) - 0.5).mm(weights.t());
            }};
  }

  Crafted run_attack(const AttackRequest& request, const std::vector<int64_t>& items, uint64_t seed = 0) const {
    Corpus corpus = toys::corpus();
    corpus.ranking_problem = [this](int64_t item) { return RankingProblem{.answers = {{get_label(item)}}}; };
    Batch batch = toys::batch(items, seed);
    return Crafter(plan_attack(request, false), {make_model()}, corpus).craft(batch);
  }

  int64_t get_label(int64_t item) const {
    return make_model().classify(toys::batch({item}).images).argmax().item<int64_t>();
  }

  bool is_lost(const Crafted& crafted, int64_t row, int64_t item) const {
    return make_model().classify(to_unit_range(crafted.images))[row].argmax().item<int64_t>() != get_label(item);
  }

  bool can_be_lost(int64_t item, int64_t levels) const {
    const at::Tensor directions = weights_ - weights_[get_label(item)];
    const at::Tensor corners =
        (toys::batch({item}).images.flatten(1) + directions.sign() * (double(levels) / 255)).clamp(0, 1);
    return ((corners - 0.5) * directions).sum(1).max().item<double>() > 0;
  }

 private:
  at::Tensor weights_ =
      Random(3).normal({class_count, 3 * toys::side * toys::side}, 1) * Random(4).uniform({class_count, 1}, 0.2, 1);
};

TEST_F(LinearClassifier, MarginLosesExactlyTheQueriesThatCanBeLost) {
  const std::vector<int64_t> items{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  for (const int64_t levels : {1, 2}) {
    const Crafted crafted =
        run_attack({.name = "margin", .eps = fmt::format("{}/255", levels), .settings = {"objective=accuracy"}}, items);
    int64_t lost_count = 0;
    for (const int64_t item : items) {
      EXPECT_EQ(is_lost(crafted, item, item), can_be_lost(item, levels)) << item << " at " << levels;
      lost_count += can_be_lost(item, levels) ? 1 : 0;
    }
    EXPECT_THAT(lost_count, testing::AllOf(testing::Gt(0), testing::Lt(16)));
  }
}

TEST_F(LinearClassifier, EveryAttackWithAnObjectiveLosesEasyQueriesAndStopsEarly) {
  for (const char* name : {"margin", "pgd", "apgd", "square"}) {
    const Crafted crafted = run_attack({.name = name, .eps = "40/255", .settings = {"objective=accuracy"}}, {0, 1});
    EXPECT_TRUE(is_lost(crafted, 0, 0) && is_lost(crafted, 1, 1)) << name;
    EXPECT_LT(crafted.cost.image_passes(), std::string_view(name) == "square" ? 2000 : 22) << name;
  }
}

TEST_F(LinearClassifier, MarginDependsOnTheItemAloneAndKeepsToItsPasses) {
  const AttackRequest request{.name = "margin", .eps = "1/255", .passes = 60, .settings = {"targets=0"}};
  const Crafted first = run_attack(request, {0, 4});
  EXPECT_GT((first.images[1] == run_attack(request, {4, 2}).images[0]).to(at::kFloat).mean().item<double>(), 0.999);
  EXPECT_LE(first.cost.image_passes(), 2 * 60);
}

TEST(RankingObjective, RefusesSettingsThatItWouldNotRead) {
  EXPECT_THROW(plan_attack({.name = "pgd", .settings = {"slack=1"}}, false), IdleOption);
  EXPECT_THROW(plan_attack({.name = "margin", .settings = {"caption=1"}}, true), IdleOption);
  EXPECT_THROW(plan_attack({.name = "margin", .settings = {"objective=similarity"}}, false), InputError);
}

GradientCheck check_model(const Model& model) {
  return check_finite_differences(model, toys::batch({0, 1, 2}).images.unbind(), false, false);
}

TEST(FiniteDifferences, PassTrueGradientsEvenThroughRounding) {
  EXPECT_NEAR(check_model(toys::image_text_model()).explained_fraction, 1, 0.05);
  const auto tower = toys::image_text_model().image;
  EXPECT_TRUE(check_model(toys::model_of([&](const at::Tensor& images) {
                const at::Tensor features = tower->features(images + ((images * 63).round() / 63 - images).detach());
                return features.to(at::kBFloat16).to(at::kFloat);
              })).passed());
}

TEST(FiniteDifferences, MeasureTheFractionThatIsDetached) {
  const at::Tensor weights = Random(0).normal({2, 3 * toys::side * toys::side, 512}, 1);
  const GradientCheck check = check_model(toys::model_of([&](const at::Tensor& images) {
    return images.flatten(1).mm(weights[0]) + 0.5 * images.flatten(1).detach().mm(weights[1]);
  }));
  EXPECT_NEAR(check.explained_fraction, 1 / 1.25, 0.06);
  EXPECT_FALSE(check.passed());
}

}  // namespace
}  // namespace misrank
