#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include <set>

#include "misrank/attacks/catalog.h"
#include "misrank/attacks/crafter.h"
#include "misrank/attacks/objectives.h"
#include "misrank/attacks/planning.h"
#include "misrank/base/error.h"
#include "toys.h"

namespace misrank {
namespace {

/// Its class scores are its image features.
Model classifying(Model model) {
  model.class_scores = [tower = model.image](const at::Tensor& images) { return tower->features(images); };
  return model;
}

Crafted craft(const Plan& plan, Batch batch, const std::vector<Model>& models = {toys::image_text_model()}) {
  std::vector<Model> surrogates = models;
  for (Model& model : surrogates) model = classifying(model);
  return Crafter(plan, surrogates, toys::corpus(), toys::languages()).craft(batch);
}

Crafted craft(const AttackRequest& request, Batch batch,
              const std::vector<Model>& models = {toys::image_text_model()}) {
  return craft(plan_attack(request, true), std::move(batch), models);
}

at::Tensor change_in(const Crafted& crafted, const Batch& batch) {
  return crafted.images - (batch.images * 255).round();
}

/// The mean cosine of the attacked images to their clean captions, or to their clean selves.
double similarity(const Model& model, const Crafted& crafted, const Batch& batch, bool to_captions) {
  const at::Tensor attacked = model.encode_image(to_unit_range(crafted.images));
  std::vector<at::Tensor> aims = model.encode_image(batch.images).unbind();
  for (size_t i = 0; to_captions && i < aims.size(); ++i) {
    aims[i] = model.encode_text(texts_of(batch.queries[i].captions)).mean(0);
  }
  return (attacked * at::stack(aims)).sum(1).mean().item<double>();
}

Model model_of(const std::function<at::Tensor(const at::Tensor&)>& function) {
  return {.name = "custom", .image = toys::model_of(function).image};
}

class EveryAttack : public testing::TestWithParam<AttackInfo> {
 protected:
  static AttackRequest request() {
    AttackRequest quick{.name = GetParam().name, .eps = changes_images() ? "6/255" : "0"};
    if (quick.name == "gbda") quick.settings = {"samples=1", "initial_logit=5"};
    if (quick.name == "sadca") quick.settings = {"rounds=2", "views=3"};
    if (quick.name == "square") quick.steps = 79;
    return quick;
  }
  static bool changes_images() { return GetParam().levels > 0; }
};

TEST_P(EveryAttack, SpendsItsBudgetAndNoMore) {
  const Batch batch = toys::batch({0, 4});
  EXPECT_EQ(change_in(craft(request(), batch), batch).abs().max().item<double>(), changes_images() ? 6 : 0);
}

TEST_P(EveryAttack, DependsOnTheSeedAndTheItemAlone) {
  const Crafted first = craft(request(), toys::batch({0, 4}));
  const Crafted moved = craft(request(), toys::batch({4, 2}));
  EXPECT_TRUE(at::equal(first.images[1], moved.images[0]));
  EXPECT_EQ(first.captions[1], moved.captions[0]);
  // Aimed at captions or at classes, some attacks draw nothing, and uap draws for the whole run.
  const bool draws = changes_images() && !GetParam().needs_class_scores &&
                     !std::set<std::string>{"mi-fgsm", "si-ni-fgsm", "uap"}.contains(GetParam().name);
  EXPECT_NE(at::equal(first.images, craft(request(), toys::batch({0, 4}, 1)).images), draws);
}

TEST_P(EveryAttack, ChangesWordsIfItMay) {
  const Batch batch = toys::batch({0, 4});
  AttackRequest asked = request();
  if (asked.name == "vlp-attack") asked.settings = {"fluency_weight=0", "similarity_weight=0"};
  EXPECT_EQ(craft(asked, batch).captions[0] != texts_of(batch.queries[0].captions), GetParam().words.has_value());
}

TEST_P(EveryAttack, BeatsNoiseOnEachMemberOfAnEnsemble) {
  if (!GetParam().schedule || !changes_images()) return;
  const Batch batch = toys::batch({0, 1, 2});
  const std::vector<Model> models{toys::image_text_model(0), toys::image_text_model(1)};
  const Crafted attacked = craft(request(), batch, models);
  const Crafted noisy = craft({.name = "random", .eps = "6/255"}, batch);
  const bool to_captions = GetParam().needs_text
                               ? !GetParam().takes_states
                               : GetParam().name.ends_with("pgd") || GetParam().name.ends_with("-fgsm") ||
                                     GetParam().name == "sink" || GetParam().name == "square";
  for (const Model& model : models) {
    EXPECT_LT(similarity(model, attacked, batch, to_captions), similarity(model, noisy, batch, to_captions) - 0.005);
  }
}

TEST_P(EveryAttack, TakesThePassesThatItDeclares) {
  AttackRequest limited = request();
  if (limited.name == "vlp-attack") limited.settings = {"diversity=1"};  // so that no view is shared
  if (GetParam().schedule && changes_images()) limited.passes = 40;
  const Plan plan = plan_attack(limited, true);
  const double declared = limited.passes ? GetParam().schedule.value_or(Schedule()).passes(plan.steps, plan) : 0;
  if (limited.name == "uap") {  // it takes them for each image of its sample, as it is prepared
    EXPECT_EQ(Crafter(plan, {toys::image_text_model()}, toys::corpus()).cost().image_passes(), 6 * declared);
  } else {
    EXPECT_EQ(craft(plan, toys::batch({0, 1, 2})).cost.image_passes(), 3 * declared);
  }
  EXPECT_TRUE(declared == 0 || declared > 25 || limited.name == "fgsm") << declared;
}

TEST_P(EveryAttack, RunsOnAnEnsembleOfTwoSizes) {
  Model small = toys::image_text_model();
  small.preprocessing = {toys::side, toys::side};
  const Crafted alone = craft(request(), toys::batch({0, 1, 4}), {small});
  const Crafted both = craft(request(), toys::batch({0, 1, 4}), {small, toys::fused_model()});
  EXPECT_EQ(at::equal(alone.images, both.images) && alone.captions == both.captions, !GetParam().runs_models);
}

/// `margin` takes one model and as many passes as it needs, and has its tests in ranking_attack_test.cpp.
std::vector<AttackInfo> get_label_free_attacks() {
  std::vector<AttackInfo> attacks = attack_catalog();
  std::erase_if(attacks, [](const AttackInfo& attack) { return attack.name == "margin"; });
  return attacks;
}

INSTANTIATE_TEST_SUITE_P(Catalog, EveryAttack, testing::ValuesIn(get_label_free_attacks()), [](const auto& info) {
  std::string name = info.param.name;
  std::erase(name, '-');
  return name;
});

struct Cheat final : Attack {
  Cheat(const Plan& /*plan*/, const Context& context) : context(context) {}
  Proposal propose(Batch& batch) const override {
    context.surrogates[0].encode_image(batch.images.repeat({3, 1, 1, 1}));
    const Edits greedy{{0, "a"}, {2, "man"}, {2, "cat"}, {1, "red"}, {3, "sits"}};
    return {batch.images + 5, {greedy, {}}};
  }
  const Context& context;
};

TEST(Crafter, HoldsACheatToItsBudgets) {
  const AttackInfo info{.name = "cheat", .summary = "", .source = "", .make = make_attack<Cheat>};
  Plan plan;
  plan.info = &info;
  plan.budget = {.levels = 3, .words = WordBudget("2")};
  const Batch batch = toys::batch({0});
  const Crafted crafted = craft(plan, batch);
  EXPECT_TRUE(at::equal(crafted.images, (batch.images * 255 + 3).round().clamp_max(255).to(at::kByte)));
  EXPECT_THAT(crafted.captions[0], testing::ElementsAre("A red man runs on the grass", "the dog eats snow"));
  plan.budget.passes = 1;  // three forward passes count one and a half
  EXPECT_THROW(craft(plan, batch), InputError);
}

TEST(Odfa, StartsWithASeededStepAndKeepsClippedSteps) {
  const Batch batch = toys::batch({0});
  const Model blind = model_of([](const at::Tensor& images) { return images.flatten(1).slice(1, 0, 2) * 0 + 1; });
  const at::Tensor signs = Random(0, 0).signs({1, 3, toys::side, toys::side});
  EXPECT_TRUE(at::equal(craft({.name = "odfa"}, batch, {blind}).images,
                        (batch.images * 255 + signs).round().clamp(0, 255).to(at::kByte)));

  const Plan plan = plan_attack({.name = "odfa"}, false);
  for (const bool forget : {true, false}) {
    Batch white{at::ones({1, 1, 1, 1}), {{0, {}, Random(0)}}};
    SignAscent ascent(white, plan, {.forget_clipped = forget});
    ascent.step(at::ones({1, 1, 1, 1}));
    ascent.step(-at::ones({1, 1, 1, 1}));
    EXPECT_FLOAT_EQ(ascent.images().item<float>() * 255, forget ? 254 : 255);
  }
}

TEST(Uap, LearnsOnTheGallery) {
  Corpus corpus = toys::corpus();
  corpus.never_queries = {3, 5};
  std::set<int64_t> seen;
  corpus.image = [&](int64_t item) { return toys::corpus().image(*seen.insert(item).first); };
  const Crafter crafter(plan_attack({.name = "uap", .steps = 2}, false), {toys::image_text_model()}, corpus);
  EXPECT_THAT(seen, testing::ElementsAre(3, 5));
}

TEST(Preparation, GoesOnFromAnyStepToTheSameResult) {
  for (const char* name : {"uap", "sa-aet"}) {
    const Plan plan = plan_attack({.name = name, .steps = 3, .max_words = "0"}, true);
    Corpus corpus = toys::corpus();
    corpus.captions = [](int64_t item) { return std::vector(20, toys::corpus().captions(item)[0]); };
    const auto prepare = [&](const Crafter::Prepare& how) {
      Crafter(plan, {toys::image_text_model()}, corpus, {}, 0, how);
    };
    std::vector<Preparation::State> states;
    at::Tensor unbroken;
    prepare([&](const Preparation& work, const Cost&) {
      return unbroken = work.complete({}, 0, [&](int64_t, const Preparation::State& state) {
        for (auto& [key, tensor] : states.emplace_back(state)) tensor = tensor.clone();
      });
    });
    ASSERT_GT(states.size(), 2) << name;
    for (int64_t done = 1; done <= std::ssize(states); ++done) {
      prepare([&](const Preparation& work, const Cost&) {
        EXPECT_TRUE(at::equal(work.complete(states[done - 1], done), unbroken)) << name << " from step " << done;
        return unbroken;
      });
    }
  }
}

TEST(Ascent, MomentumSumsNormalisedGradients) {
  Batch batch{at::full({1, 1, 1, 2}, 0.5), {{0, {}, Random(0)}}};
  SignAscent ascent(batch, plan_attack({.name = "mi-fgsm", .alpha = "1/255"}, false), {.momentum = 1});
  ascent.step(at::tensor({3.0F, 1.0F}).view({1, 1, 1, 2}));        // 1.5 and 0.5
  ascent.step(at::tensor({-100.0F, -100.0F}).view({1, 1, 1, 2}));  // -1 and -1
  EXPECT_TRUE(at::allclose((ascent.images().flatten() - 0.5) * 255, at::tensor({2.0F, 0.0F}), 0, 1e-3));
}

TEST(Ascent, ZeroGradientsAreReportedAndBrokenOnesRefused) {
  Batch batch = toys::batch({0});
  const Plan plan = plan_attack({.name = "pgd"}, false);
  Crafter(plan, {toys::image_text_model()}, toys::corpus()).craft(batch);
  EXPECT_FALSE(batch.queries[0].stalled);
  Crafter(plan, {model_of([](const at::Tensor& x) { return (x * 255).round().flatten(1); })}, toys::corpus())
      .craft(batch);
  EXPECT_TRUE(batch.queries[0].stalled);
  EXPECT_THROW(craft(plan, batch, {model_of([](const at::Tensor& x) { return (x - x).sqrt().flatten(1) + 1; })}),
               InputError);
  EXPECT_THROW(craft(plan, batch, {model_of([](const at::Tensor& x) { return x.flatten(1) / 0; })}), InputError);
}

}  // namespace
}  // namespace misrank
