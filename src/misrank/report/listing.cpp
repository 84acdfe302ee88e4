#include "misrank/report/listing.h"

#include <fmt/ranges.h>

#include "misrank/attacks/catalog.h"
#include "misrank/data/dataset.h"
#include "misrank/load/family.h"
#include "misrank/models/defence.h"
#include "misrank/training/recipe.h"

namespace misrank {
namespace {

std::string list_settings(const std::vector<Setting>& settings) {
  std::string text;
  for (const Setting& setting : settings) {
    text += fmt::format("  --set {:<26} {}\n", setting.name + "=" + to_string(setting.default_value), setting.help);
  }
  return text;
}

std::string list_recipes() {
  const std::vector<std::pair<const char*, RecipeRequest>> requests{
      {"Fine-tuning with a bottleneck head, as in the ODFA paper", {}},
      {"From scratch: --model cifar-resnet20, cifar-wrn28-10 and their like", {.from_scratch = true}},
      {"--adversarial odfa", {.adversarial = "odfa"}},
      {"--adversarial fare", {.adversarial = "fare"}}};
  std::string text;
  for (const auto& [title, request] : requests) {
    const Recipe recipe = plan_recipe(request);
    text += fmt::format("{}\n  Defaults: {} epochs, batches of {}", title, recipe.epochs, recipe.batch);
    if (recipe.attack) {
      text += fmt::format(", eps {}/255, {} steps", recipe.attack->budget.levels, recipe.attack->steps);
    }
    text += '\n' + list_settings(recipe_settings(request)) + '\n';
  }
  return text + "Transformers and CLIP have a rate of 1e-05.\n";
}

std::string list_attacks() {
  std::string text;
  for (const AttackInfo& attack : attack_catalog()) {
    text += fmt::format("{}\n  {}\n  Source: {}\n  Defaults: {}", attack.name, attack.summary, attack.source,
                        attack.levels > 0 ? fmt::format("eps {}/255", attack.levels) : "captions only");
    if (attack.words) text += ", max words " + attack.words->to_string();
    if (attack.schedule) text += ", " + attack.schedule->description;
    text += attack.needs_text ? "\n  Needs captions and an image-text model\n" : "\n";
    if (attack.needs_class_scores) text += "  Needs a model with class scores\n";
    text += list_settings(attack.settings) + '\n';
  }
  return text;
}

std::string list_models() {
  std::string text = R"(Give a Hugging Face name, a folder with config.json and weights, or a TOML description, such as:

  family = "albef"
  weights = "flickr30k.pth"
  rerank = 128

)";
  for (const Family& family : model_families()) {
    text += fmt::format("{}\n  For: {}\n", family.name, family.offers);
    if (family.bare) text += fmt::format("  Needs a description with family = \"{}\"\n", family.model_type);
    text += family.checked_with.empty()
                ? "  Checked only with random weights, in the real layout\n\n"
                : fmt::format("  Checked with the real weights of: {}\n\n", family.checked_with);
  }
  return text;
}

std::string list_datasets() {
  std::string text;
  for (const Layout& layout : data_layouts()) {
    text += fmt::format("{}\n  Found as: {}\n  Task: {}\n", layout.name, layout.looks_like, layout.task);
    text += layout.protocols.empty() ? "\n" : fmt::format("  --protocol {}\n\n", fmt::join(layout.protocols, ", "));
  }
  return text;
}

}  // namespace

std::string format_listing(const std::string& topic) {
  if (topic == "attacks") return list_attacks();
  if (topic == "models") return list_models();
  if (topic == "datasets") return list_datasets();
  if (topic == "recipes") return list_recipes();
  if (topic == "defences") return Defence::listing();
  throw InputError("list {}: expected attacks, models, datasets, defences or recipes.", topic);
}

}  // namespace misrank
