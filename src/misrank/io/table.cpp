#include "misrank/io/table.h"

#include <csv.h>

#include <optional>

namespace misrank {
namespace {

std::optional<TableRow> parse_row(std::span<const std::string> lines, char separator, char quote) {
  csv_parser parser{};
  csv_init(&parser, CSV_STRICT | CSV_REPALL_NL);
  csv_set_delim(&parser, separator);
  csv_set_quote(&parser, quote);
  struct State {
    TableRow row{.cells = {}, .lines = 0};
    bool ended = false;
  } state;
  const auto on_cell = [](void* text, size_t size, void* to) {
    static_cast<State*>(to)->row.cells.emplace_back(size == 0 ? "" : static_cast<const char*>(text), size);
  };
  const auto on_end = [](int /*terminator*/, void* to) { static_cast<State*>(to)->ended = true; };
  while (!state.ended && state.row.lines < lines.size()) {
    const std::string line = lines[state.row.lines++] + '\n';
    if (csv_parse(&parser, line.data(), line.size(), on_cell, on_end, &state) != line.size()) break;
  }
  csv_free(&parser);
  return state.ended ? std::optional(state.row) : std::nullopt;
}

}  // namespace

TableRow read_row(std::span<const std::string> lines, char separator) {
  if (const auto quoted = parse_row(lines, separator, '"')) return *quoted;
  return parse_row(lines.first(1), separator, '\xff').value_or(TableRow());  // a byte that UTF-8 never has
}

std::string csv_text(const std::string& text) {
  std::string field = text.find_first_of("=+-@\t\r") == 0 ? "'" : "";
  for (const char letter : text) field.append(letter == '"' ? 2 : 1, letter);
  return text.find_first_of(",\"\r\n") == std::string::npos ? field : '"' + field + '"';
}

}  // namespace misrank
