#include "misrank/report/table_files.h"

#include <fmt/ranges.h>

#include "misrank/io/table.h"
#include "misrank/report/columns.h"
#include "misrank/report/naming.h"
#include "misrank/report/paper_tables.h"

namespace misrank {
namespace {

using Escape = std::string (*)(const std::string&);

std::string markdown_text(const std::string& text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    if (std::string_view(R"(\`*_[]<>|&~$#!)").contains(letter)) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::string latex_text(const std::string& text) {
  static const std::map<char, std::string> named{{'\\', R"(\textbackslash{})"},
                                                 {'~', R"(\textasciitilde{})"},
                                                 {'^', R"(\textasciicircum{})"},
                                                 {'<', R"(\textless{})"},
                                                 {'>', R"(\textgreater{})"},
                                                 {'|', R"(\textbar{})"},
                                                 {'`', R"(\textasciigrave{})"},
                                                 {'[', "{[}"},
                                                 {']', "{]}"},
                                                 {'*', "{*}"}};  // after the end of a row, these would be its options
  std::string escaped;
  for (const char letter : printable(text)) {
    if (std::string_view("&%$#_{}").contains(letter)) escaped += '\\';
    if (letter == '-' && escaped.ends_with('-')) escaped += "{}";
    escaped += named.contains(letter) ? named.at(letter) : std::string(1, letter);
  }
  return escaped;
}

std::string joined(std::vector<std::string> cells, Escape escape, const char* separator) {
  std::ranges::transform(cells, cells.begin(), escape);
  return fmt::format("{}", fmt::join(cells, separator));
}

/// Nested keys are joined by underscores. Lists are left out.
void flatten(const std::string& name, const Document& value, Document& row) {
  if (!value.is_structured()) row[name] = value;
  if (!value.is_object()) return;
  for (const auto& [key, part] : value.items())
    flatten(name.empty() ? key : fmt::format("{}_{}", name, key), part, row);
}

}  // namespace

std::string to_markdown(const std::vector<Outcome>& outcomes) {
  std::string text;
  for (ReportTable& table : paper_tables(outcomes)) {
    size_t column = 0;
    for (const auto& [heading, span] : table.groups) {  // Markdown has one row of headings
      for (const size_t end = column + span; column < end; ++column) {
        if (!heading.empty()) table.header[column].insert(0, heading.substr(0, heading.find(": ")) + ' ');
      }
    }
    text += fmt::format("{}## {}\n\n| {} |\n|", text.empty() ? "" : "\n", markdown_text(table.title),
                        joined(table.header, markdown_text, " | "));
    for (column = 0; column < table.header.size(); ++column) text += column < table.labels ? "---|" : "--:|";
    for (const auto& row : table.rows) text += fmt::format("\n| {} |", joined(row, markdown_text, " | "));
    text += '\n';
  }
  return text;
}

std::string to_latex(const std::vector<Outcome>& outcomes) {
  std::string text = "% Needs \\usepackage{booktabs}.\n";
  for (const ReportTable& table : paper_tables(outcomes)) {
    text += fmt::format(
        "\n\\begin{{table}}\n\\centering\\small\n\\caption{{{}}}\n\\begin{{tabular}}{{{}{}}}\n\\toprule\n",
        latex_text(table.title), std::string(table.labels, 'l'), std::string(table.header.size() - table.labels, 'r'));
    std::vector<std::string> groups;
    groups.reserve(table.groups.size());
    for (const auto& [heading, span] : table.groups)
      groups.push_back(fmt::format("\\multicolumn{{{}}}{{c}}{{{}}}", span, latex_text(heading)));
    if (!groups.empty()) text += fmt::format("{} \\\\\n", fmt::join(groups, " & "));
    text += joined(table.header, latex_text, " & ") + " \\\\\n\\midrule\n";
    for (const auto& row : table.rows) text += joined(row, latex_text, " & ") + " \\\\\n";
    text += "\\bottomrule\n\\end{tabular}\n\\end{table}\n";
  }
  return text;
}

std::string to_csv(const std::vector<Outcome>& outcomes) {
  std::vector<Document> rows;
  Document columns;
  for (const Outcome& outcome : outcomes) {
    for (const Standing& standing : outcome.standings) {
      Document& row = rows.emplace_back(
          Document{{"run", outcome.name()}, {"attack", outcome.attack()}, {"folder", outcome.folder.string()}});
      flatten("", standing.entry, row);
      flatten("", outcome.results.at("budget"), row);
      if (!outcome.results.at("captions").is_null()) flatten("captions", outcome.results.at("captions"), row);
      if (outcome.has_cost())
        row.update({{"passes_per_image", outcome.passes}, {"seconds_per_image", outcome.seconds}});
      columns.update(row);
    }
  }
  std::vector<std::string> cells;
  for (const auto& column : columns.items()) cells.push_back(column.key());
  std::string text = joined(cells, csv_text, ",") + '\n';
  for (const Document& row : rows) {
    cells.clear();
    for (const auto& column : columns.items()) {
      const Document value = row.value(column.key(), Document());
      cells.push_back(value.is_string() ? csv_text(value) : value.is_null() ? "" : value.dump());
    }
    text += fmt::format("{}\n", fmt::join(cells, ","));
  }
  return text;
}

}  // namespace misrank
