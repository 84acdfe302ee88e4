#include <ATen/ATen.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <numeric>

#include "misrank/base/random.h"
#include "misrank/metrics/reranking.h"
#include "misrank/metrics/scores.h"
#include "misrank/models/pair_logits.h"
#include "toys.h"

namespace misrank {
namespace {

Ranking rank(const std::vector<float>& similarities, const Answers& answers) {
  return rank_answers(similarities.data(), std::ssize(similarities), answers);
}

std::vector<Ranking> at_ranks(const std::vector<int64_t>& ranks) {
  std::vector<Ranking> rankings(ranks.size());
  for (size_t i = 0; i < ranks.size(); ++i) rankings[i].rank = ranks[i];
  return rankings;
}

TEST(Ranks, AGalleryTooLargeToKeepIsRankedAlike) {
  // Rows repeat, so there are ties with wrong answers all through it.
  const at::Tensor distinct = Random(0).normal({5000, 512}, 1);
  const Gallery gallery(270'000, [&](int64_t begin, int64_t end) {
    return distinct.index_select(0, at::arange(begin, end).remainder(5000));
  });
  ASSERT_FALSE(gallery.is_resident());
  const at::Tensor queries = distinct.slice(0, 0, 3) + Random(1).normal({3, 512}, 3);
  const std::vector<Answers> answers{{.right = {5000, 269'999, 77}, .junk = {0, 10'000}}, {}, {.right = {4321}}};
  const std::vector<Ranking> found = search(queries, gallery, [&](int64_t query) { return answers[query]; });
  const at::Tensor similarities =
      queries.to(at::kDouble).mm(distinct.t().to(at::kDouble)).to(at::kFloat).repeat({1, 54});
  for (int64_t query = 0; query < 3; ++query) {
    const Ranking expected = rank_answers(similarities[query].data_ptr<float>(), gallery.size(), answers[query]);
    EXPECT_EQ(found[query].rank, expected.rank);
    EXPECT_EQ(found[query].top(), expected.top());
    EXPECT_DOUBLE_EQ(found[query].average_precision, expected.average_precision);
  }
  EXPECT_EQ(found[0].rank, 52);  // behind its 53 copies, less the two that are junk
}

TEST(Ranks, BothKindsOfAveragePrecision) {
  const Ranking ranking = rank({0.1F, 0.7F, 0.9F, 0.8F}, {.right = {1, 2}});  // first and third
  EXPECT_EQ(ranking.rank, 1);
  EXPECT_EQ(ranking.top(), 2);
  EXPECT_FLOAT_EQ(ranking.similarity, 0.9F);
  EXPECT_NEAR(ranking.average_precision, (1 + (1.0 / 2 + 2.0 / 3) / 2) / 2, 1e-12);
  EXPECT_NEAR(ranking.plain_average_precision, (1 + 2.0 / 3) / 2, 1e-12);
}

TEST(Ranks, LeadersAndPrecisionByRecall) {
  std::vector<float> similarities(2000, 0);
  for (const auto& [item, value] : {std::pair(1900, 9), {3, 8}, {600, 8}, {7, 7}, {1200, 6}, {5, 5}, {8, 4}}) {
    similarities[item] = static_cast<float>(value);
  }
  const Ranking ranking = rank(similarities, {.right = {8, 3, 1900}, .junk = {7}});
  std::vector<int32_t> items;
  items.reserve(ranking.leaders.size());
  for (const Leader& leader : ranking.leaders) items.push_back(leader.is_right ? leader.item : -leader.item);
  EXPECT_THAT(items, testing::ElementsAre(1900, -600, 3, -1200, -5));
  EXPECT_THAT(ranking.precision_by_recall,
              testing::ElementsAre(1, 1, 1, 2.0F / 3, 2.0F / 3, 2.0F / 3, 0.5, 0.5, 0.5, 0.5));
}

TEST(Ranks, JunkIsLeftOut) {
  const Ranking ranking = rank({1, 0.9F, 0.5F}, {.right = {2}, .junk = {0}});
  EXPECT_EQ(ranking.rank, 2);
  EXPECT_EQ(ranking.top(), 1);
  EXPECT_NEAR(ranking.average_precision, 0.25, 1e-12);
}

TEST(Ranks, ACollapsedModelRanksTheRightAnswerLast) {
  const at::Tensor same = Random(0).uniform({1, 77}, -1, 1).expand({131, 77});
  const auto rankings = search(same, same, [](int64_t query) { return Answers{{query}}; });
  for (const Ranking& ranking : rankings) EXPECT_EQ(ranking.rank, 131);
  EXPECT_EQ(average_metric(*find_metric("R@10"), rankings), 0);
}

TEST(Ranks, CountingAgreesWithSorting) {
  const auto property = [] {
    const auto size = *rc::gen::inRange<size_t>(1, 40);
    const auto levels = *rc::gen::container<std::vector<int>>(size, rc::gen::inRange(0, 6));  // many ties
    const auto right = *rc::gen::container<std::vector<bool>>(size, rc::gen::arbitrary<bool>());
    std::vector<int64_t> order(size);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t item) { return std::pair(-levels[item], right[item]); });
    Answers answers;
    int64_t first = 0;
    double precisions = 0;
    for (size_t place = 1; place <= size; ++place) {
      if (!right[order[place - 1]]) continue;
      answers.right.insert(answers.right.begin(), order[place - 1]);
      if (first == 0) first = static_cast<int64_t>(place);
      precisions += static_cast<double>(answers.right.size()) / static_cast<double>(place);
    }
    const Ranking ranking = rank({levels.begin(), levels.end()}, answers);
    RC_ASSERT(ranking.rank == first);
    RC_ASSERT(std::abs(ranking.plain_average_precision * static_cast<double>(answers.right.size()) - precisions) <
              1e-9);
  };
  setenv("RC_PARAMS", "seed=1 max_success=300", 0);
  EXPECT_TRUE(rc::check(property));
}

TEST(Ranks, SearchSpansBlocks) {
  const at::Tensor angles = at::arange(200'000) * 1e-5;
  const at::Tensor gallery = at::stack({angles, at::ones_like(angles)}, 1);
  const auto rankings =
      search(at::tensor({-1.0F, 0.0F}).expand({100, 2}), gallery, [](int64_t query) { return Answers{{query}}; });
  for (int64_t query = 0; query < 100; ++query) EXPECT_EQ(rankings[query].rank, query + 1);
}

TEST(Scores, QueriesWithNoAnswerAreLeftOut) {
  const std::vector<Ranking> rankings = at_ranks({1, 0, 5, 10, 11});
  EXPECT_EQ(average_metric(*find_metric("recall@1"), rankings), 25);
  EXPECT_EQ(average_metric(*find_metric("recall@5"), rankings), 50);
  EXPECT_EQ(average_metric(*find_metric("recall@10"), rankings), 75);
  EXPECT_EQ(compute_median_rank(rankings), 7.5);
}

TEST(Ranks, TheLastRankingPutsEveryIrrelevantItemFirst) {
  const Ranking ranking = rank_last({.right = {0, 3}, .junk = {1}}, 6);
  EXPECT_EQ(ranking.rank, 4);
  EXPECT_NEAR(ranking.plain_average_precision, (1.0 / 4 + 2.0 / 5) / 2, 1e-12);
}

TEST(Ranks, ReplacedSimilaritiesDecideTheRankAndTheShortlist) {
  const at::Tensor gallery = at::tensor({0.9F, 0.8F, 0.7F, 0.6F}).unsqueeze(1);
  const auto answers = [](int64_t) { return Answers{.right = {0}, .similarities = {0.65F}}; };
  EXPECT_EQ(search(at::ones({1, 1}), gallery, answers)[0].rank, 3);
  EXPECT_THAT(shortlists(at::ones({1, 1}), gallery, 2, answers)[0], testing::ElementsAre(1, 2));
  const Rescore favouring_it = [](int64_t, int64_t item, float) { return item == 0 ? 9.0F : 0.0F; };
  EXPECT_EQ(search_and_rerank(at::ones({1, 1}), gallery, answers, 2, favouring_it)[0].rank, 3);
  EXPECT_EQ(search_and_rerank(at::ones({1, 1}), gallery, answers, 3, favouring_it)[0].rank, 1);
}

TEST(Success, CountsOnlyQueriesRightInBothControls) {
  const Metric& recall = *find_metric("recall@1");
  const Rate rate = success_rate(recall, at_ranks({1, 1, 2, 1, 0}), at_ranks({1, 1, 1, 3, 0}),
                                 at_ranks({9, 1, 9, 9, 0}), {0, 1, 2, 3, 4});
  EXPECT_EQ(rate.of, 2);
  EXPECT_EQ(rate.rate, 50);
  EXPECT_EQ(success_rate(recall, at_ranks({2}), at_ranks({2}), at_ranks({2}), {0}).of, 0);
}

TEST(Reranking, ReordersOnlyTheShortlist) {
  const at::Tensor gallery = at::tensor({0.9F, 0.8F, 0.7F, 0.6F, 0.5F}).unsqueeze(1);
  const std::vector<float> logits{-300, -200, -100, 50, 60};
  const auto rank_of = [&](int64_t right, int64_t depth, const Rescore& score) {
    return search_and_rerank(at::ones({1, 1}), gallery, [&](int64_t) { return Answers{{right}}; }, depth, score)[0];
  };
  const Rescore by_logit = [&](int64_t, int64_t item, float) { return logits[item]; };
  for (int64_t item = 0; item < 5; ++item) {
    EXPECT_EQ(rank_of(item, 3, by_logit).rank, (std::array{3, 2, 1, 4, 5}[item]));
  }
  EXPECT_FLOAT_EQ(rank_of(2, 3, by_logit).similarity, 0.7F);
  EXPECT_EQ(rank_of(4, 100, by_logit).rank, 1);
  EXPECT_EQ(rank_of(0, 3, [](int64_t, int64_t, float) { return 1.0F; }).rank, 3);
}

TEST(Reranking, ACollapsedModelHasNoShortlist) {
  EXPECT_TRUE(shortlists(at::ones({1, 1}), at::ones({5, 1}), 1)[0].empty());
}

TEST(PairLogits, ReadsEachImageOnceAndFusesItsOwnTexts) {
  const Model model = toys::fused_model();
  const at::Tensor images = Random(0).uniform({3, 3, 2 * toys::side, 2 * toys::side}, 0, 1);
  const std::vector<std::string> texts{"a dog", "the cat sits", "snow"};
  const std::vector<std::pair<int64_t, int64_t>> wanted{{2, 1}, {0, 2}, {2, 0}, {2, 1}};
  PairLogits pairs(3);
  for (const auto& [image, text] : wanted) pairs.want(image, text);
  ASSERT_EQ(pairs.batches(2), (std::vector<std::vector<int64_t>>{{0, 2}}));
  PairLogits restored = pairs;
  restored.restore({0, 2}, pairs.fuse(model, {0, 2}, images.slice(0, 0, 3, 2), texts, [](int64_t) {}));
  for (const auto& [image, text] : wanted) {
    const Fusion& fusion = *model.fusion;
    const Tokens tokens = model.tokenize(std::vector{texts[text]});
    const at::Tensor alone =
        fusion.look_at(fusion.image_states(images)[image])(fusion.text_states(tokens), tokens.sequences);
    EXPECT_NEAR(pairs(image, text)[0], fusion.logits(alone).item<float>(), 1e-5);
    EXPECT_EQ(restored(image, text)[0], pairs(image, text)[0]);
  }
}

TEST(Ranks, ManyRightAnswersCountAsFewDo) {
  // Right and wrong alternate, and each right answer ties with the wrong one before it.
  for (const int64_t count : {3, 150}) {
    std::vector<float> similarities;
    Answers answers;
    for (int64_t i = 0; i < count; ++i) {
      similarities.insert(similarities.end(), 2, -static_cast<float>(i));
      answers.right.push_back(2 * i);
    }
    const Ranking ranking = rank_answers(similarities.data(), 2 * count, answers);
    EXPECT_EQ(ranking.rank, 2);
    EXPECT_NEAR(ranking.plain_average_precision, 0.5, 1e-12);
    EXPECT_THAT(ranking.precision, testing::ElementsAre(0, 0.4F, 0.5F));
  }
}

TEST(Ranks, AGalleryOfSeveralChunks) {
  const at::Tensor rows = Random(0).normal({4500, 20}, 1);
  const at::Tensor queries = Random(1).normal({7, 20}, 1);
  const auto rankings = search(queries, rows, [](int64_t query) { return Answers{{700 * query}}; });
  for (int64_t query = 0; query < 7; ++query) {
    const at::Tensor similarities = rows.to(at::kDouble).mv(queries[query].to(at::kDouble));
    EXPECT_EQ(rankings[query].rank, (similarities >= similarities[700 * query]).sum().item<int64_t>());
    EXPECT_EQ(rankings[query].top(), similarities.argmax().item<int64_t>());
  }
}

}  // namespace
}  // namespace misrank
