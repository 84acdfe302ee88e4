#pragma once

// Text and bytes for HTML and SVG.

#include <map>
#include <string>
#include <vector>

#include "misrank/report/paper_tables.h"

namespace misrank {

std::string escape(const std::string& text);
std::string data_url(std::string_view type, std::string_view bytes);

/// These two count characters. The first ends a longer text with an ellipsis; the second breaks at spaces where it can.
std::string shorten(const std::string& text, size_t most);
std::vector<std::string> wrap(const std::string& text, size_t most);

/// As tables.html reads it.
Document describe_table(const ReportTable& table);

/// Fills a Mustache template, which escapes every value that is not in triple braces.
std::string fill(const std::string& mustache, const Document& values,
                 const std::map<std::string, std::string>& partials);

}  // namespace misrank
