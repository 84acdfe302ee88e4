#include "misrank/data/annotations.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <utility>

#include "misrank/base/error.h"
#include "misrank/base/settings.h"
#include "misrank/io/table.h"
#include "misrank/text/unicode.h"

namespace misrank {
namespace {

using Format = Annotations::Format;

constexpr uintmax_t largest_file = 2'000'000'000;

bool is_blank(std::string_view line) { return line.find_first_not_of(" \t") == std::string_view::npos; }

std::string field_name(std::string_view text) {
  std::string name = fmt::format("{}", fmt::join(split_on_spaces(text), "_"));
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return name;
}

std::vector<std::string> read_text(const fs::path& file) {
  std::vector<std::string> lines = read_lines(file);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (!is_utf8(lines[i]) || lines[i].find_first_of({'\0', '\r'}) != std::string::npos) {
      throw InputError("{}, line {}: is not UTF-8 text with one kind of line end. Save the file as that.",
                       file.string(), i + 1);
    }
  }
  return lines;
}

/// "name.jpg#0", a tab or a space, and the caption. A spreadsheet may have quoted either.
std::optional<Json> token_entry(const std::string& line) {
  std::vector<std::string> cells = read_row({&line, 1}, '\t').cells;
  std::erase(cells, "");
  if (cells.size() == 1 && cells[0].contains('#')) {
    const size_t space = std::min(cells[0].find(' ', cells[0].find('#')), cells[0].size());
    cells = {cells[0].substr(0, space), std::string(trimmed(cells[0].substr(space)))};
  }
  const size_t mark = cells.size() == 2 ? cells[0].rfind('#') : std::string::npos;
  if (mark == std::string::npos || !parse_number(cells[0].substr(mark + 1))) return std::nullopt;
  return Json{{"image", cells[0].substr(0, mark)}, {"caption", cells[1]}};
}

bool is_json_object(const std::string& line) { return line.contains('{') && Json::accept(line); }

/// `parse` gives a line's entry, and is told its place.
template <typename Parse>
void add_lines(const std::vector<std::string>& lines, Annotations& annotations, const Parse& parse) {
  for (size_t i = 0; i < lines.size(); ++i) {
    if (is_blank(lines[i])) continue;
    annotations.add(parse(lines[i], fmt::format("{}, line {}", annotations.file.string(), i + 1)), i + 1);
  }
}

struct Header {
  size_t line;
  char separator;
  std::vector<std::string> names;
};

/// The first row that names an image's column, and a text's or a label's. A title may stand above it.
Header find_header(const std::vector<std::string>& lines, const fs::path& file) {
  for (size_t line = 0; line < std::min<size_t>(lines.size(), 20); ++line) {
    for (const char separator : {',', '\t', ';', '|'}) {
      std::vector<std::string> names = read_row(std::span(lines).subspan(line, 1), separator).cells;
      Json entry = Json::object();
      for (std::string& name : names) entry[name = field_name(name)] = true;
      const bool has_text =
          find_field(entry, caption_fields) != nullptr || find_field(entry, hypothesis_fields) != nullptr ||
          find_field(entry, class_fields) != nullptr || std::ranges::any_of(names, is_numbered_caption);
      if (find_field(entry, image_fields) != nullptr && has_text) return {line, separator, names};
    }
  }
  throw InputError(
      "{}: expected a header with an image's column and a caption's or a label's, such as image,caption. Add or rename "
      "them.",
      file.string());
}

void add_rows(const std::vector<std::string>& lines, Annotations& annotations) {
  const Header header = find_header(lines, annotations.file);
  for (const std::string& name : header.names) {
    if (!name.empty() && std::ranges::count(header.names, name) > 1) {
      throw InputError("{}, line {}: has two columns named {}. Rename one.", annotations.file.string(), header.line + 1,
                       name);
    }
  }
  for (size_t line = header.line + 1; line < lines.size();) {
    auto [cells, count] = read_row(std::span(lines).subspan(line), header.separator);
    const size_t number = line + 1;
    line += count;
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    if (cells.empty()) continue;
    // One row of Kaggle's Flickr30K lacks the separator after its comment's number.
    if (header.names.size() == 3 && header.names[1] == "comment_number" && cells.size() == 2 &&
        cells[1].find("  ") == 1) {
      cells = {cells[0], cells[1].substr(0, 1), cells[1].substr(cells[1].find_first_not_of(' ', 1))};
    }
    const size_t named = header.names.rend() - std::find_if(header.names.rbegin(), header.names.rend(),
                                                            [](const std::string& name) { return !name.empty(); });
    if (cells.size() > named) {
      throw InputError("{}, line {}: has {} cells for {} columns. Put quotation marks around a text with '{}' in it.",
                       annotations.file.string(), number, cells.size(), named, header.separator);
    }
    cells.resize(named);
    Json entry = Json::object();
    for (size_t i = 0; i < named; ++i) entry[header.names[i]] = trimmed(cells[i]);
    annotations.add(entry, number);
  }
}

}  // namespace

bool is_numbered_caption(const std::string& name) {
  return name.starts_with("caption") && std::isdigit(static_cast<unsigned char>(name.back())) != 0 &&
         name.find_first_not_of("_0123456789", std::string_view("caption").size()) == std::string::npos;
}

std::string Annotations::place(size_t entry) const {
  return format == Format::json ? fmt::format("{}, entry {}", file.string(), entry + 1)
                                : fmt::format("{}, line {}", file.string(), lines_[entry]);
}

void Annotations::add(const Json& entry, size_t line) {
  std::string packed;
  Json::to_msgpack(entry, packed);
  packed.shrink_to_fit();
  packed_.push_back(std::move(packed));
  lines_.push_back(line);
  if (!entry.is_object()) return;
  for (const auto& field : entry.items()) fields_[field.key()] = true;
}

bool Annotations::has(FieldNames names) const { return find_field(fields_, names) != nullptr; }

bool Annotations::any_entry(const std::function<bool(const Json&)>& test) const {
  return std::ranges::any_of(packed_, [&](const std::string& packed) { return test(Json::from_msgpack(packed)); });
}

std::optional<Annotations> read_annotations(const fs::path& path) {
  Annotations annotations{fs::is_directory(path) ? path / "annotations.json" : path};
  const fs::path& file = annotations.file;
  const std::string extension = to_lower(file.extension().string());
  const std::set<std::string> known{".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".token"};
  if (!fs::is_regular_file(file) || !known.contains(extension)) return std::nullopt;
  if (fs::file_size(file) > largest_file) throw InputError("{}: is over the limit of 2 GB. Split it.", file.string());

  if (extension == ".json") {
    // Some libraries write JSON Lines under this extension.
    const std::string text = read_file(file);
    check_nesting(text, file);
    const size_t end = text.find('\n');
    const bool goes_on = end != std::string::npos && text.find_first_not_of(" \t\r\n", end) != std::string::npos;
    if (!goes_on || !is_json_object(text.substr(0, end))) {
      Json whole = parse_json(text, file);
      if (whole.is_array()) {
        for (Json& entry : whole) annotations.add(std::exchange(entry, {}), 0);
      } else {
        annotations.document = std::move(whole);
      }
      return annotations;
    }
  }
  const std::vector<std::string> lines = read_text(file);
  const auto first = std::ranges::find_if_not(lines, is_blank);
  if (extension.contains("json")) {
    annotations.format = Format::json_lines;
    add_lines(lines, annotations, parse_json);
  } else if (first != lines.end() && token_entry(*first)) {
    annotations.format = Format::tokens;
    add_lines(lines, annotations, [](const std::string& line, const std::string& place) {
      if (const auto entry = token_entry(line)) return *entry;
      throw InputError("{}: expected an image's name, #, a number, a tab and a caption. Repair the line.", place);
    });
  } else {
    annotations.format = Format::table;
    add_rows(lines, annotations);
  }
  return annotations;
}

const Json* find_field(const Json& entry, FieldNames names) {
  if (!entry.is_object()) return nullptr;
  for (const std::string_view name : names) {
    for (auto field = entry.begin(); field != entry.end(); ++field) {
      if (std::ranges::equal(field.key(), name, {}, [](unsigned char letter) { return std::tolower(letter); })) {
        return &*field;
      }
    }
  }
  return nullptr;
}

std::string text_field(const Json& entry, FieldNames names, const std::string& place, std::string_view what) {
  const Json* field = find_field(entry, names);
  if (field != nullptr && field->is_number_integer()) return field->dump();
  if (field != nullptr && field->is_number_float()) return fmt::format("{}", field->get<double>());  // 3.0 is 3
  if (field == nullptr || !field->is_string() || field->get_ref<const std::string&>().empty()) {
    throw InputError(R"({}: expected {} under "{}". Add it, or remove the entry.)", place, what, names.front());
  }
  return *field;
}

}  // namespace misrank
