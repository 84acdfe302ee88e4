// The attacks on words: BERT-Attack's search, and GBDA.

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include "misrank/attacks/crafter.h"
#include "misrank/attacks/planning.h"
#include "misrank/attacks/soft_captions.h"
#include "misrank/attacks/word_search.h"
#include "toys.h"

namespace misrank {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

std::vector<std::vector<std::string>> substitutes(const std::string& text, const std::vector<std::string>& settings) {
  const Plan plan = plan_attack({.name = "bert-attack", .settings = settings}, true);
  const Model masked = toys::masked_model();
  const Caption caption = toys::caption(text);
  return Substitutes(masked, plan.settings)({&caption})[0];
}

// The toy vocabulary runs: a the dog ##s cat man bird red small runs sits eats on grass water zebra snow.
TEST(Substitutes, AreLikelyWholeWordsOtherThanTheOriginalAndFunctionWords) {
  EXPECT_THAT(substitutes("the dog eats", {"predictions=own"}),
              ElementsAre(IsEmpty(), ElementsAre("cat", "man", "bird"), ElementsAre("grass", "water", "zebra")));
  EXPECT_THAT(substitutes("dog", {"predictions=own", "threshold=2.5"})[0], ElementsAre("cat"));
  EXPECT_THAT(substitutes("dog", {"predictions=own", "candidates=4"})[0], ElementsAre("cat", "man"));
  EXPECT_THAT(substitutes("dog cat man", {"predictions=own", "max_tokens=4"})[2], IsEmpty());
}

TEST(Substitutes, ComeFromThePrecedingTokenByDefault) {
  EXPECT_THAT(substitutes("the dog eats", {})[2], ElementsAre("dog", "cat", "man", "bird"));
}

TEST(Substitutes, JoinPiecesOnlyIntoOneWord) {
  EXPECT_THAT(substitutes("dogs", {"predictions=own"})[0], ElementsAre("dog", "cat", "man", "bird", "cats", "mans"));
}

/// A text's row is (the weights of its words, summed, 0).
class WeighedWords : public testing::Test {
 protected:
  std::vector<std::string> run(const std::string& text, const char* budget, bool guided) {
    Batch batch{{}, {{0, {toys::caption(text)}, Random(0)}}};
    const WordSearch search(Substitutes(masked, plan.settings), batch, WordBudget(budget), cache);
    const std::vector<Edits> edits =
        guided ? search.away_from(at::tensor({1.0F, 0.0F}).view({1, 2})) : search.away_from_clean();
    return {batch.queries[0].captions[0].with(edits[0])};
  }

  std::map<std::string, float> weights{{"dog", 1},   {"cat", 0.5}, {"bird", 4},   {"eats", 3},
                                       {"grass", 5}, {"water", 4}, {"zebra", 3.5}};
  std::vector<std::string> encoded;
  Plan plan = plan_attack({.name = "bert-attack", .settings = {"predictions=own"}}, true);
  Model masked = toys::masked_model();
  TextCache cache{[this](const std::vector<TextCache::Key>& keys) {
    const at::Tensor rows = at::zeros({std::ssize(keys), 2});
    for (int64_t i = 0; i < std::ssize(keys); ++i) {
      encoded.push_back(keys[i].second);
      for (const Word& word : toys::caption(keys[i].second).words) rows[i][0] += weights[word.lower];
    }
    return Joined{rows, {2}};
  }};
};

TEST_F(WeighedWords, TheMostImportantWordTakesItsBestCandidate) {
  EXPECT_THAT(run("the dog eats", "1", false), ElementsAre("the dog grass"));
}

TEST_F(WeighedWords, ASearchOfAllWordsTakesTheBestChangeAnywhere) {
  weights["bird"] = 9;  // so the best change is not to the most important word
  for (const auto& [budget, expected] : {std::pair("1", "the bird eats"), {"2", "the bird grass"}}) {
    const Batch batch{{}, {{0, {toys::caption("the dog eats")}, Random(0)}}};
    const WordSearch search(Substitutes(masked, plan.settings), batch, WordBudget(budget), cache);
    EXPECT_EQ(batch.queries[0].captions[0].with(search.furthest_from(at::tensor({-1.0F, 0.0F}).view({1, 2}))[0]),
              expected);
  }
}

TEST_F(WeighedWords, AWordThatNoCandidateImprovesStays) {
  EXPECT_THAT(run("the dog eats", "1", true), ElementsAre("the man eats"));
}

TEST_F(WeighedWords, NoTextIsEncodedTwice) {
  run("the dog eats", "all", true);
  run("the dog eats", "all", false);
  EXPECT_EQ(std::set(encoded.begin(), encoded.end()).size(), encoded.size());
}

TEST(Divergence, IsKlForEachMember) {
  const at::Tensor from = at::tensor({0.5, 0.5, 0.9, 0.1}).log().view({1, 4});
  const at::Tensor to = at::tensor({0.25, 0.75, 0.9, 0.1}).log().view({1, 4}) + 7;
  EXPECT_NEAR(divergence(from, to, {2, 2}).item<double>(), 0.5 * std::log(2.0) + 0.5 * std::log(2.0 / 3), 1e-12);
}

TEST(Gbda, AdamsFirstStepHasTheSizeOfItsRate) {
  const Model model = toys::image_text_model();
  const Model language = toys::language_model();
  const WordBridge bridge({&model, &language});
  for (const double rate : {1.4, 1.6}) {
    Batch batch = toys::batch({0});
    SoftCaptions captions(
        bridge, batch.queries,
        {.initial_logit = 1.5, .temperature = 1, .learning_rate = rate, .momentum = 0.9, .adam = true});
    const at::Tensor slope = at::zeros({captions.open_words(), std::ssize(bridge.words())});
    slope.select(1, 1).fill_(1e-3);
    captions.ascend(slope);
    EXPECT_EQ(captions.edits()[0].empty(), rate < 1.5);
  }
}

TEST(Gbda, AveragesSamplesAndKeepsTheWorstDraw) {
  const Model model = toys::image_text_model();
  const auto craft = [&](const std::string& draws) {
    Batch batch = toys::batch({0, 1});
    const Plan plan = plan_attack({.name = "gbda", .steps = 2, .settings = {"initial_logit=0", draws}}, true);
    const Crafted crafted = Crafter(plan, {model}, toys::corpus(), toys::languages()).craft(batch);
    EXPECT_EQ(crafted.cost.text_backward, 2 * 10 * 4);
    return model.encode_text(crafted.captions[0]).mv(model.encode_image(batch.images)[0]);
  };
  EXPECT_TRUE((craft("draws=100") < craft("draws=1")).all().item<bool>());
}

}  // namespace
}  // namespace misrank
