#pragma once

// One model behind one defence, or none, and what the suite did to it.

#include "misrank/attacks/gradient_check.h"
#include "misrank/runs/score/ranker.h"

namespace misrank {

/// [task, query]. A query that an attack left out has rank 0, like one with no right answer.
using Standings = std::vector<std::vector<Ranking>>;

/// Each query's worst in every score. Queries that `base` lacks stay out.
Standings worst_of(Standings base, const Standings& other);

/// One attack at one budget.
struct Trial {
  enum class Kind : uint8_t { white_box, gradient_free, transferred };

  std::string attack;
  std::string objective = {};  // the metric that it aimed at, if any
  std::string stage = {};      // the same at every budget
  Kind kind = Kind::white_box;
  int64_t levels = 0;
  std::string run;               // its directory within the audit's
  std::string annotations_hash;  // which covers its images
  int64_t images = 0;
  int64_t stalled = 0;
  Standings standings;
  Document results;
};

/// A sign of false robustness.
struct Finding {
  std::string kind;
  std::string message;        // what was seen, and what to do next
  bool shows_masking = true;  // whether the white-box attacks cannot be trusted
};

struct Subject {
  ModelSource model;
  std::string short_name;  // of the model, and unique within the audit
  std::shared_ptr<const Defence> defence;
  std::string folder;  // within the audit's

  Standings floors = {};              // the worst ranking that each query could have
  std::vector<Ranked> controls = {};  // for each task: clean, and unperturbed
  std::vector<Trial> trials = {};     // in order
  /// These two are checks, and count in no score.
  std::vector<Trial> borrowed = {};
  std::optional<Trial> huge = {};
  GradientCheck gradient_check = {};
  std::string gradient_failure = {};  // why the gradient attacks could not run
  std::vector<Finding> findings = {};

  std::string name() const;
  std::string get_defence_name() const { return defence ? defence->to_string() : ""; }
  /// With any distractors.
  int64_t count_gallery(const Task& task) const;
  std::optional<float> get_threshold() const { return controls.front().threshold; }
  Standings unperturbed() const;
  /// Over the trials within that budget, since a smaller change is allowed by a larger budget too.
  Standings worst(int64_t levels, std::optional<Trial::Kind> kind = {}) const;
};

/// Each model behind each of the `defences`.
std::vector<Subject> make_subjects(const std::vector<ModelSource>& models,
                                   const std::vector<std::shared_ptr<const Defence>>& defences,
                                   const std::vector<Task>& tasks);

}  // namespace misrank
