#include "misrank/runs/audit/subject.h"

#include <fmt/format.h>

#include <algorithm>

#include "misrank/runs/encode/embedding_table.h"
#include "misrank/runs/setup/output.h"

namespace misrank {
namespace {

/// A Python model's own name, or else the last component of a hub name or a path.
std::string get_short_name(const ModelSource& model) {
  if (!model.own_name.empty()) return model.own_name;
  if (model.wrapped && !model.name.contains(".py:")) return model.name;
  const fs::path path = fs::path(model.name).lexically_normal();
  const fs::path last = path.has_filename() ? path.filename() : path.parent_path().filename();
  return last.empty() ? model.name : (last.extension() == ".toml" ? last.stem() : last).string();
}

Standings compute_floors(const Subject& subject, const std::vector<Task>& tasks) {
  Standings floors;
  for (const Task& task : tasks) {
    const int64_t gallery_size = subject.count_gallery(task);
    std::vector<Ranking>& rankings = floors.emplace_back(task.rows.size());
    for (int64_t query = 0; query < std::ssize(rankings); ++query) {
      rankings[query] = rank_last(task.answers(query), gallery_size);
    }
  }
  return floors;
}

}  // namespace

Standings worst_of(Standings base, const Standings& other) {
  for (size_t task = 0; task < base.size(); ++task) {
    for (size_t query = 0; query < base[task].size(); ++query) {
      if (other[task][query].rank > 0) base[task][query].worsen(other[task][query]);
    }
  }
  return base;
}

std::string Subject::name() const { return defence ? short_name + " behind " + defence->to_string() : short_name; }

int64_t Subject::count_gallery(const Task& task) const {
  return std::ssize(task.gallery) + count_distractors(model, task.gallery_side);
}

Standings Subject::unperturbed() const {
  Standings standings;
  for (const Ranked& task : controls) standings.push_back(task.conditions[Conditions::unperturbed]);
  return standings;
}

Standings Subject::worst(int64_t levels, std::optional<Trial::Kind> kind) const {
  Standings standings = unperturbed();
  for (const Trial& trial : trials) {
    if (trial.levels <= levels && trial.kind == kind.value_or(trial.kind)) {
      standings = worst_of(std::move(standings), trial.standings);
    }
  }
  return standings;
}

std::vector<Subject> make_subjects(const std::vector<ModelSource>& models,
                                   const std::vector<std::shared_ptr<const Defence>>& defences,
                                   const std::vector<Task>& tasks) {
  constexpr size_t longest_name = 60;
  std::vector<Subject> subjects;
  for (size_t i = 0; i < models.size(); ++i) {
    const std::string& name = models[i].name;
    const bool is_unique = std::ranges::count(models, get_short_name(models[i]), get_short_name) == 1;
    const std::string directory = plain_name(name.substr(name.size() - std::min(name.size(), longest_name)));
    for (const auto& defence : defences) {
      const std::string behind = defence ? ",defence=" + plain_name(defence->to_string()) : "";
      subjects.push_back({models[i], is_unique ? get_short_name(models[i]) : name, defence,
                          fmt::format("{}-{}{}", i + 1, directory, behind)});
      subjects.back().floors = compute_floors(subjects.back(), tasks);
    }
  }
  return subjects;
}

}  // namespace misrank
