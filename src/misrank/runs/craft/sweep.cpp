#include "misrank/runs/craft/sweep.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "misrank/attacks/catalog.h"
#include "misrank/attacks/planning.h"
#include "misrank/base/error.h"
#include "misrank/runs/folder/scoring.h"
#include "misrank/runs/setup/output.h"

namespace misrank {
namespace {

constexpr size_t most_runs = 10'000;

/// One option, and each of its values as a part of a run's name and a way to choose it.
struct Axis {
  std::string option;
  std::vector<std::pair<std::string, std::function<void(Options&)>>> values = {};
};

std::vector<Axis> axes_of(const Options& options) {
  std::vector<Axis> axes{{"--attack"}, {"--eps"}, {"--steps"}, {"--seed"}, {"--defence"}};
  for (const std::string& name : options.sweep.attacks) {
    const auto own = std::ranges::find(options.own_attacks, name, &AttackInfo::name);
    axes[0].values.emplace_back("attack=" + plain_name(name),
                                [name, info = own == options.own_attacks.end() ? nullptr : *own](Options& one) {
                                  one.attack.name = name;
                                  one.attack.own = info;
                                });
  }
  for (const std::string& eps : options.sweep.eps) {
    axes[1].values.emplace_back("eps=" + (eps == "paper" ? eps : std::to_string(parse_levels(eps))),
                                [eps](Options& one) { one.attack.eps = eps; });
  }
  for (const int64_t steps : options.sweep.steps) {
    axes[2].values.emplace_back(fmt::format("steps={}", steps), [steps](Options& one) { one.attack.steps = steps; });
  }
  for (const uint64_t seed : options.sweep.seeds) {
    axes[3].values.emplace_back(fmt::format("seed={}", seed), [seed](Options& one) { one.seed = seed; });
  }
  for (const std::string& text : options.sweep.defences) {
    const auto defence = read_defence("--defence", text);
    axes[4].values.emplace_back("defence=" + (defence ? plain_name(defence->to_string()) : text),
                                [defence](Options& one) { one.attack.adaptation.defence = defence; });
  }
  for (const std::string& assignment : options.attack.settings) {
    const std::string option = "--set " + key_of(assignment);
    if (!std::ranges::contains(axes, option, &Axis::option)) axes.push_back({option});
    std::ranges::find(axes, option, &Axis::option)->values.emplace_back(assignment, [assignment](Options& one) {
      one.attack.settings.push_back(assignment);
    });
  }
  std::erase_if(axes, [](const Axis& axis) { return axis.values.empty(); });
  for (const Axis& axis : axes) {
    std::set<std::string> seen;
    for (const auto& value : axis.values) {
      if (!seen.insert(value.first).second) {
        throw InputError("{}: {} is given twice. Keep one.", axis.option, value.first);
      }
    }
  }
  return axes;
}

void drop(Options& options, const std::string& option) {
  const std::map<std::string, std::optional<std::string>*> texts{{"--eps", &options.attack.eps},
                                                                 {"--alpha", &options.attack.alpha},
                                                                 {"--max-words", &options.attack.max_words},
                                                                 {"--text-views", &options.text_views},
                                                                 {"--similarity-model", &options.similarity_model},
                                                                 {"--fluency-model", &options.fluency_model},
                                                                 {"--masked-model", &options.masked_model}};
  if (texts.contains(option)) texts.at(option)->reset();
  if (option == "--steps") options.attack.steps.reset();
  if (option == "--passes") options.attack.passes.reset();
  std::erase_if(options.attack.settings,
                [&](const std::string& assignment) { return "--set " + key_of(assignment) == option; });
}

void check_caption_options(const Options& options, const Plan& plan) {
  const AttackInfo& attack = *plan.info;
  const bool words = plan.budget.words.any();
  if (options.similarity_model && !words) throw IdleOption("--similarity-model", "no words change");
  if (options.fluency_model && !words) throw IdleOption("--fluency-model", "no words change");
  if (options.masked_model && (!words || !attack.uses_masked_model)) {
    throw IdleOption("--masked-model", words ? attack.name + " asks none for words" : "no words change");
  }
  if (options.text_views && (!attack.uses_paraphrases || plan.budget.levels == 0)) {
    throw IdleOption("--text-views", attack.uses_paraphrases ? "--eps is 0" : attack.name + " uses no text views");
  }
}

using Idle = std::map<std::string, std::string>;  // options, with their messages

/// Drops the options that would do nothing, and returns them.
Idle fit(Cell& cell, bool data_has_captions) {
  for (Idle idle;;) {
    try {
      cell.plan = plan_attack(cell.options.attack, data_has_captions);
      check_caption_options(cell.options, cell.plan);
      return idle;
    } catch (const IdleOption& error) {
      if (!idle.try_emplace(error.option, error.what()).second) throw;
      drop(cell.options, error.option);
    }
  }
}

/// A setting that no attack has.
bool is_misspelt(const std::string& option) {
  return option.starts_with("--set ") && std::ranges::none_of(attack_catalog(), [&](const AttackInfo& info) {
           return std::ranges::any_of(info.settings,
                                      [&](const Setting& setting) { return "--set " + setting.name == option; });
         });
}

/// Attacks that run together share one budget.
Options with_shared_budget(Options options) {
  if (options.sweep.attacks.size() < 2) return options;
  if (options.sweep.eps.empty()) {
    options.sweep.eps = {"8/255"};
    options.optional.insert("--eps");
  }
  if (!options.attack.max_words) {
    options.attack.max_words = "1";
    options.optional.insert("--max-words");
  }
  return options;
}

}  // namespace

std::vector<Cell> plan_sweep(const Options& options, bool data_has_captions) {
  Options base = with_shared_budget(options);
  const std::vector<Axis> axes = axes_of(base);
  base.attack.settings.clear();
  size_t combinations = 1;
  for (const Axis& axis : axes) {
    combinations *= axis.values.size();
    if (combinations > most_runs) throw InputError("The repeated options make over {} runs. Repeat fewer.", most_runs);
  }

  std::vector<Cell> cells;
  std::set<std::string> names;
  Idle always_idle;
  for (size_t number = 0; number < combinations; ++number) {
    Cell cell{{}, base, {}};
    std::vector<std::pair<std::string, std::string>> varied;  // options, with their parts of the name
    size_t block = combinations;
    for (const Axis& axis : axes) {
      block /= axis.values.size();
      const auto& [part, choose] = axis.values[number / block % axis.values.size()];
      choose(cell.options);
      if (axis.values.size() > 1 || options.swept.contains(axis.option)) varied.emplace_back(axis.option, part);
    }
    const Idle idle = fit(cell, data_has_captions);
    if (number == 0) always_idle = idle;
    std::erase_if(always_idle, [&](const auto& entry) { return !idle.contains(entry.first); });

    for (const auto& [option, part] : varied) {
      if (!idle.contains(option)) cell.name += (cell.name.empty() ? "" : ",") + part;
    }
    if (!cell.name.empty()) cell.options.out = fs::path(options.out) / cell.name;
    if (names.insert(cell.name).second) cells.push_back(std::move(cell));
  }
  for (const auto& [option, message] : always_idle) {
    if (!base.optional.contains(option) || is_misspelt(option)) throw InputError("{}", message);
  }
  return cells;
}

void check_sweep_folder(const fs::path& out, bool overwrite) {
  if (out.empty()) throw InputError("--out is empty. Name a folder for the runs.");
  if (!fs::exists(out)) return;
  if (!fs::is_directory(out) || fs::exists(out / "run.json")) {
    throw InputError("--out {}: is a {}, and a sweep needs a folder for its runs. Name another.", out.string(),
                     fs::is_directory(out) ? "single run" : "file");
  }
  std::string foreign;
  for (const fs::directory_entry& entry : fs::directory_iterator(out)) {
    const std::string name = entry.path().filename();
    if (entry.is_directory() && name.contains('=')) return;
    if (!name.starts_with('.')) foreign = name;
  }
  if (!foreign.empty() && !overwrite) {
    throw InputError("--out {}: already holds {}, which is not a sweep's. Name a new or empty folder.", out.string(),
                     foreign);
  }
}

}  // namespace misrank
