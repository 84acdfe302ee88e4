#include "misrank/report/page/provenance.h"

#include <fmt/ranges.h>
#include <glib.h>

#include <algorithm>
#include <cctype>

#include "misrank/report/naming.h"

namespace misrank {
namespace {

std::string for_shell(const std::string& word) {
  const auto is_safe = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("-_./=:@%+,").contains(char(letter));
  };
  if (!word.empty() && std::ranges::all_of(word, is_safe)) return word;
  return std::unique_ptr<char, void (*)(void*)>(g_shell_quote(word.c_str()), g_free).get();
}

/// The one that began the folder, with any targets that later commands added.
Document command_of(const Document& record) {
  std::vector<std::string> words = record.value("command", Document::array());
  if (words.empty()) return nullptr;
  const bool configured =
      std::ranges::any_of(words, [](const std::string& word) { return word.starts_with("--config"); });
  for (const Document& target : record.value("targets", Document::array())) {
    const std::string name = target.at("name");
    if (!configured && std::ranges::count(words, name) + std::ranges::count(words, "--target=" + name) == 0)
      words.insert(words.end(), {"--target", name});
  }
  std::ranges::transform(words, words.begin(), for_shell);
  return fmt::format("misrank {}", fmt::join(words, " "));
}

/// Its values that are set, as "key=value", with those of any object within.
std::string spelled(const Document& values) {
  std::vector<std::string> parts;
  for (const auto& [key, value] : values.items()) {
    if (!value.empty() && !plain_value(value).empty())
      parts.push_back(value.is_object() ? spelled(value) : key + '=' + plain_value(value));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace

Document describe_provenance(const std::vector<Outcome>& outcomes) {
  Document all = Document::array();
  for (const Outcome& outcome : outcomes) {
    if (!all.empty() && all.back().at("folder") == outcome.folder.string()) continue;  // an audit's other budgets
    const Document& record = outcome.record;
    Document facts = Document::array();
    for (const char* key : {"settings", "data", "models", "surrogates", "targets", "judges", "masked_models",
                            "versions", "hardware", "files"}) {
      const Document part = record.value(key, Document::array());
      for (const Document& values : part.is_array() ? part : Document::array({part}))
        facts.push_back({{"key", key}, {"value", spelled(values)}});
    }
    all.push_back({{"folder", outcome.folder.string()},
                   {"command", command_of(record)},
                   {"facts", facts},
                   {"open", all.empty()}});
  }
  return all;
}

}  // namespace misrank
