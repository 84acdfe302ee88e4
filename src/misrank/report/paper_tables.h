#pragma once

#include "misrank/report/outcomes.h"

namespace misrank {

struct ReportTable {
  std::string title;
  size_t labels = 1;  // the first columns, which are users' text. The rest are figures
  std::vector<std::string> header = {};
  /// Headings above those, each with the number of columns that it spans; or none.
  std::vector<std::pair<std::string, size_t>> groups = {};
  std::vector<std::vector<std::string>> rows = {};
};

/// For each task, attacks by models, both success rates, and the controls; then budgets, caption quality and cost.
std::vector<ReportTable> paper_tables(const std::vector<Outcome>& outcomes);

}  // namespace misrank
