#include "misrank/data/paraphrases.h"

#include "misrank/base/error.h"
#include "misrank/base/progress.h"
#include "misrank/io/json.h"
#include "misrank/text/unicode.h"

namespace misrank {

Paraphrases read_paraphrases(const fs::path& path, const Dataset& dataset, const std::vector<int64_t>& items) {
  constexpr std::string_view example = R"({"A dog runs.": ["A dog is running."]})";
  const Json file = read_json(path);
  if (!file.is_object()) {
    throw InputError("{}: expected captions and their paraphrases, as in {}.", path.string(), example);
  }
  Paraphrases paraphrases;
  for (const auto& [caption, views] : file.items()) {
    for (const Json& view : views) {  // a lone text counts as a list of one
      if (views.is_object() || !view.is_string() || split_on_spaces(view.get_ref<const std::string&>()).empty()) {
        throw InputError(R"({}: the paraphrases of "{}" must be texts that are not empty, as in {}.)", path.string(),
                         caption, example);
      }
      paraphrases[caption].push_back(view);
    }
  }

  int64_t covered = 0;
  int64_t total = 0;
  for (const int64_t item : items) {
    for (const std::string& caption : dataset.items[item].captions) covered += paraphrases.contains(caption) ? 1 : 0;
    total += std::ssize(dataset.items[item].captions);
  }
  if (covered == 0) {
    throw InputError("{}: has none of the queries' captions. Spell its keys exactly as the annotations do.",
                     path.string());
  }
  notice(fmt::format("Text views: {} of {} captions have paraphrases in {}.", covered, total, path.string()));
  return paraphrases;
}

}  // namespace misrank
