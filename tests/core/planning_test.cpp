#include <gmock/gmock.h>

#include "misrank/attacks/planning.h"
#include "misrank/base/error.h"
#include "toys.h"

namespace misrank {
namespace {

void expect_refused(const AttackRequest& request, const std::string& message, bool captions = true) {
  EXPECT_THAT([&] { plan_attack(request, captions); }, testing::ThrowsMessage<InputError>(testing::HasSubstr(message)));
}

TEST(Budget, EpsIsRoundedDownWithSlack) {
  EXPECT_EQ(parse_levels("8/255"), 8);
  EXPECT_EQ(parse_levels("0.0314"), 8);
  EXPECT_EQ(parse_levels("0.03137"), 8);
  EXPECT_EQ(parse_levels("0.031"), 7);
  EXPECT_EQ(parse_levels("2.9/255"), 2);
  for (const char* text : {"8", "1", "-1/255", "1/0", "nan", "", "0,03", "0.001", "256/255"}) {
    EXPECT_THROW(parse_levels(text), InputError) << text;
  }
}

TEST(Budget, Words) {
  EXPECT_EQ(WordBudget("15%").allowed(3), 1);
  EXPECT_EQ(WordBudget("15%").allowed(13), 1);
  EXPECT_EQ(WordBudget("15%").allowed(20), 3);
  EXPECT_EQ(WordBudget("15%").allowed(0), 0);
  EXPECT_EQ(WordBudget("all").allowed(9), 9);
  EXPECT_EQ(WordBudget("4").allowed(2), 2);
  EXPECT_FALSE(WordBudget("0").any());
  for (const char* text : {"0.15", "-1", "101%", "some", ""}) EXPECT_THROW(WordBudget{text}, InputError) << text;
}

TEST(Caption, SplicingKeepsCapitals) {
  EXPECT_EQ(toys::caption("A Dog runs").with({{0, "the"}, {2, "is"}}), "The Dog is");
  EXPECT_EQ(toys::caption("A Dog runs").lowered().with({{1, "cat"}}), "a cat runs");
}

TEST(Plan, OdfaTakesThePapersSteps) {
  for (const auto& [eps, steps] :
       std::map<int, int>{{1, 2}, {2, 2}, {4, 5}, {8, 10}, {10, 12}, {12, 15}, {16, 20}, {32, 36}}) {
    EXPECT_EQ(plan_attack({.name = "odfa", .eps = std::to_string(eps) + "/255"}, false).steps, steps);
  }
}

TEST(Plan, PassesAreThoseOfThePapersLessTheirWaste) {
  for (const auto& [name, passes] : std::map<std::string, double>{
           {"co-attack", 10}, {"si-ni-fgsm", 50}, {"sga", 50.5}, {"dra", 118.5}, {"sadca", 507.5}}) {
    const Plan plan = plan_attack({.name = name}, true);
    EXPECT_EQ(plan.info->schedule.value_or(Schedule()).passes(plan.steps, plan), passes) << name;
  }
}

TEST(Plan, PassesSetTheSteps) {
  EXPECT_EQ(plan_attack({.name = "pgd", .passes = 7}, false).steps, 7);
  EXPECT_EQ(plan_attack({.name = "odfa", .passes = 7}, false).steps, 8);
  EXPECT_EQ(plan_attack({.name = "vlp-attack", .passes = 14}, true).steps, 2);
  EXPECT_EQ(plan_attack({.name = "pgd", .steps = 3, .passes = 7}, false).steps, 3);
  expect_refused({.name = "pgd", .steps = 8, .passes = 7}, "needs 8");
  expect_refused({.name = "vlp-attack", .passes = 4}, "needs 5");
}

TEST(Plan, WhatWouldDoNothingIsRefused) {
  expect_refused({.name = "odfa", .max_words = "1"}, "changes only images");
  expect_refused({.name = "random", .max_words = "1"}, "no captions", false);
  expect_refused({.name = "random", .steps = 3}, "no schedule of steps");
  expect_refused({.name = "bert-attack", .eps = "8/255"}, "changes only captions");
  expect_refused({.name = "gbda", .passes = 8}, "changes only captions");
  expect_refused({.name = "sga", .eps = "0", .steps = 3}, "--eps is 0");
  expect_refused({.name = "pgd", .eps = "0"}, "would do nothing");
  expect_refused({.name = "odfa", .steps = 1}, "random first step");
  expect_refused({.name = "vlp-attack", .max_words = "0", .settings = {"fluency_weight=2"}}, "--max-words is 0");
  expect_refused({.name = "vlp-attack", .eps = "0", .settings = {"diversity=1"}}, "--eps is 0");
}

TEST(Plan, SettingsAreChecked) {
  EXPECT_EQ(plan_attack({.name = "mi-fgsm", .settings = {"momentum=0.5"}}, false).settings.number("momentum"), 0.5);
  expect_refused({.name = "fgsm!"}, "Use one of sink, margin, vlp-attack");
  expect_refused({.name = "mi-fgsm", .settings = {"decay=1"}}, "only momentum");
  expect_refused({.name = "mi-fgsm", .settings = {"momentum"}}, "key=value");
  expect_refused({.name = "mi-fgsm", .settings = {"momentum=1", "momentum=0"}}, "twice");
  expect_refused({.name = "vlp-attack", .settings = {"inner_passes=1.5"}}, "whole number");
  expect_refused({.name = "odfa", .settings = {"first_step=none"}}, "random, gradient");
}

}  // namespace
}  // namespace misrank
