#pragma once

// A report's tables as files. Users' text stays text in each.

#include "misrank/report/outcomes.h"

namespace misrank {

std::string to_markdown(const std::vector<Outcome>& outcomes);
/// Floats for a document that uses booktabs.
std::string to_latex(const std::vector<Outcome>& outcomes);
/// One table for a spreadsheet, with a row for each run, model and task, and every figure unrounded.
std::string to_csv(const std::vector<Outcome>& outcomes);

}  // namespace misrank
