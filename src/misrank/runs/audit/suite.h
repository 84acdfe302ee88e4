#pragma once

// Runs the suite's stages on the subjects. Each stage at each budget is an ordinary run.

#include "misrank/runs/audit/audit_progress.h"
#include "misrank/runs/audit/stages.h"
#include "misrank/runs/folder/job.h"

namespace misrank {

constexpr std::array<int64_t, 4> standard_levels{1, 2, 4, 8};
constexpr int64_t get_standard_sample(bool quick) { return quick ? 100 : 200; }
constexpr int64_t huge_levels = 128;

class Suite {
 public:
  /// `options` have the suite's own. A run of another `generation` of the audit's folder is made again.
  Suite(const Options& options, const Job& job, const std::vector<Task>& tasks, const Machine& machine,
        std::vector<int64_t> levels, int64_t generation);

  /// Each model's subjects are consecutive, and the last of them is undefended.
  void attack_all(std::vector<Subject>& subjects);

  /// Every run that this made or continued, as its directory within the audit's.
  const std::set<std::string>& get_runs() const { return runs_; }

 private:
  /// A stage at one budget.
  struct RunSpec {
    AuditStage stage;
    int64_t levels;
    std::vector<int64_t> queries;  // of the stage's task; empty for all the items
    std::string name_suffix = {};
    bool starts_clean = false;  // at a huge budget, a random start would lose a query without any gradient
  };

  void check_gradients(Subject& subject) const;
  /// `undefended` is the same model, already attacked, or null.
  void attack(Subject& subject, Subject* undefended);
  void attack_at_huge_budget(Subject& subject);
  /// Nothing, if the stage takes gradients and there is a `failure`, which a GradientError sets.
  std::optional<Trial> try_run(Subject& subject, const RunSpec& spec, std::string& failure);
  Trial run(Subject& subject, const RunSpec& spec);
  /// Scores the subject on images that are crafted for `source`.
  std::optional<Trial> transfer(Subject& subject, Subject& source, RunSpec spec);
  Trial score(Subject& subject, const std::string& run, QueryFiles* files = nullptr) const;
  Job make_job(const Subject& subject) const;
  /// In passes, for the stages after that one at that budget, the larger budgets and the other subjects.
  double estimate_pending_work(const Subject& subject, const std::vector<AuditStage>& stages, size_t stage,
                               size_t budget) const;

  const Options& options_;
  const Machine& machine_;
  const Job& job_;
  const std::vector<Task>& tasks_;
  std::vector<int64_t> levels_;
  int64_t generation_;
  std::set<std::string> runs_;

  AuditProgress progress_;
  double pending_work_ = 0;
  size_t started_subject_count_ = 0;
  size_t subject_count_ = 0;
};

}  // namespace misrank
