#pragma once

#include "misrank/runs/audit/comparison.h"

namespace misrank {

/// --fail-under, the lowest attacked scores that an audit accepts, and --max-regression, the most that they may fall
/// from the baseline's.
class Gate {
 public:
  Gate(const Options& options, const std::vector<Metric>& metrics, size_t budget_count);

  bool is_set() const { return !min_scores_.empty() || !max_regressions_.empty(); }
  /// Refuses a limit that no attack could break, because even the worst possible ranking meets it.
  void require_can_fail(const std::vector<Subject>& subjects, const std::vector<Task>& tasks,
                        const std::optional<Baseline>& baseline) const;
  /// The results' "gate". `budgets` has a results document for each, whose entries follow the subjects and their tasks.
  Document evaluate(const std::vector<Subject>& subjects, const Document& budgets) const;

 private:
  struct Limit {
    const Metric* metric;
    double value;      // a percentage, or points
    std::string text;  // the option, as it was typed
  };

  static std::vector<Limit> parse_limits(const std::string& option, const std::vector<std::string>& texts,
                                         const std::vector<Metric>& metrics, bool quick);
  std::vector<std::string> find_failures(const Subject& subject, const Document& budgets, size_t entry_index) const;

  std::vector<Limit> min_scores_;
  std::vector<Limit> max_regressions_;
};

}  // namespace misrank
