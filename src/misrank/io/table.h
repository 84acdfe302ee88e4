#pragma once

#include <span>
#include <string>
#include <vector>

namespace misrank {

struct TableRow {
  std::vector<std::string> cells;  // less the spaces around them
  size_t lines = 1;                // more, if a quoted cell has line breaks
};

/// The row at the start of `lines`. One whose quotation marks are not CSV's keeps them as text, as tables that are
/// written without quoting mean it.
TableRow read_row(std::span<const std::string> lines, char separator);

/// Quoted where need be, and never read by a spreadsheet as a formula.
std::string csv_text(const std::string& text);

}  // namespace misrank
