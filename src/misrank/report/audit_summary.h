#pragma once

// An audit for the owner of a model: the terminal and the page say the same.

#include <optional>

#include "misrank/report/paper_tables.h"

namespace misrank {

struct AuditSummary {
  enum class Verdict : uint8_t { no_gate, passed, failed };

  /// For each model, defence and task: the smallest budget that halves its leading score.
  std::vector<std::string> headlines;
  std::optional<int64_t> breaking_levels;  // the smallest of those
  std::vector<ReportTable> comparisons;    // paired differences, which include each defence's cost and gain
  std::string trust;                       // empty if there are findings
  Verdict verdict = Verdict::no_gate;
  std::string verdict_text;
  std::vector<std::string> failures;
  std::vector<std::string> next_steps;
};

/// `budgets` has the results document of each.
AuditSummary summarize_audit(const Document& budgets);

/// An entry's model, by its short name, with any defence.
std::string get_subject_name(const Document& entry);

}  // namespace misrank
