#include "misrank/report/page/markup.h"

#include <c10/util/Exception.h>
#include <fmt/format.h>
#include <glib.h>

#include <kainjow/mustache.hpp>

#include "misrank/report/columns.h"

namespace misrank {
namespace {

namespace mustache = kainjow::mustache;

/// The bytes of the first `count` characters.
size_t prefix_size(std::string_view text, size_t count) {
  size_t size = 0;
  for (; count > 0 && size < text.size(); --count) size = g_utf8_next_char(text.data() + size) - text.data();
  return std::min(size, text.size());
}

mustache::data to_data(const Document& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number()) return value.dump();
  if (!value.is_structured()) return value == true;
  mustache::data data(value.is_array() ? mustache::data::type::list : mustache::data::type::object);
  for (const auto& [key, part] : value.items())
    value.is_array() ? data.push_back(to_data(part)) : data.set(key, to_data(part));
  return data;
}

}  // namespace

std::string escape(const std::string& text) { return mustache::html_escape(printable(text)); }

std::string data_url(std::string_view type, std::string_view bytes) {
  const std::unique_ptr<char, void (*)(void*)> coded(
      g_base64_encode(reinterpret_cast<const guchar*>(bytes.data()), bytes.size()), g_free);
  return fmt::format("data:{};base64,{}", type, coded.get());
}

std::string shorten(const std::string& text, size_t most) {
  return prefix_size(text, most) == text.size() ? text : text.substr(0, prefix_size(text, most - 1)) + "…";
}

std::vector<std::string> wrap(const std::string& text, size_t most) {
  std::vector<std::string> lines;
  for (std::string_view rest = text; !rest.empty();) {
    size_t end = prefix_size(rest, most);
    const size_t gap = rest.rfind(' ', end);
    if (end < rest.size() && gap != std::string::npos) end = gap + 1;
    lines.emplace_back(rest.substr(0, end));
    rest.remove_prefix(end);
  }
  return lines;
}

Document describe_table(const ReportTable& table) {
  const auto cells = [&](const std::vector<std::string>& texts) {
    Document all = Document::array();
    for (const std::string& text : texts) all.push_back({{"text", text}, {"figure", all.size() >= table.labels}});
    return all;
  };
  Document groups = Document::array();
  for (const auto& [heading, span] : table.groups) groups.push_back({{"text", heading}, {"span", span}});
  Document rows = Document::array();
  for (const auto& row : table.rows) rows.push_back({{"cells", cells(row)}});
  return {{"title", table.title}, {"groups", groups}, {"header", cells(table.header)}, {"rows", rows}};
}

std::string fill(const std::string& mustache, const Document& values,
                 const std::map<std::string, std::string>& partials) {
  mustache::mustache page(mustache);
  page.set_custom_escape(escape);
  mustache::data data = to_data(values);
  for (const auto& partial : partials) data.set(partial.first, mustache::partial([&] { return partial.second; }));
  std::string text = page.render(data);
  TORCH_CHECK(page.is_valid(), page.error_message());
  return text;
}

}  // namespace misrank
