#include "misrank/report/page/examples.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "misrank/data/dataset.h"
#include "misrank/io/image.h"
#include "misrank/metrics/examples.h"
#include "misrank/report/page/markup.h"
#include "misrank/report/page/pictures.h"
#include "misrank/runs/folder/saved_run.h"
#include "misrank/text/words.h"

namespace misrank {
namespace {

constexpr int64_t query_side = 256;
constexpr int64_t result_side = 128;
constexpr size_t most_captions = 5;
constexpr size_t longest_text = 400;

/// One of the results in examples.json. Undefined if it is no file, or that has moved or changed.
at::Tensor read_result(const Document& result) {
  if (!result.contains("source") || file_problem(result.value("source", ""), result.at("hash"))) return {};
  return Item{.image = result.value("source", ""),
              .box = result.contains("box") ? std::optional(result.at("box").get<Box>()) : std::nullopt}
      .read();
}

Document describe_results(const Document& results) {
  Document all = Document::array();
  for (const Document& result : results) {
    const at::Tensor image = read_result(result);
    all.push_back({{"text", shorten(result.at("text"), longest_text)},
                   {"right", result.at("right")},
                   {"picture", image.defined() ? Document(picture(image, result_side)) : Document()}});
  }
  return all;
}

/// Runs of `text`, each with whether it is a word that `other` does not have in that place.
Document marked(const std::string& text, const std::string& other) {
  const Caption own = split_caption(shorten(text, longest_text));
  const std::vector<Word> others = split_caption(shorten(other, longest_text)).words;
  // Words may have been added or dropped by another tool, so the common end is matched from the end.
  const auto same = [](const Word& one, const Word& two) { return one.lower == two.lower; };
  const int64_t tail = std::mismatch(own.words.rbegin(), own.words.rend(), others.rbegin(), others.rend(), same).first -
                       own.words.rbegin();
  Document parts = Document::array();
  size_t done = 0;
  for (int64_t i = 0; i < std::ssize(own.words) - tail; ++i) {
    const Word& word = own.words[i];
    if (i < std::ssize(others) && same(word, others[i])) continue;
    parts.push_back({{"text", own.text.substr(done, word.begin - done)}, {"changed", false}});
    parts.push_back({{"text", own.text.substr(word.begin, word.end - word.begin)}, {"changed", true}});
    done = word.end;
  }
  parts.push_back({{"text", own.text.substr(done)}, {"changed", false}});
  return parts;
}

class Cards {
 public:
  Cards(const Outcome& run, const Standing& standing, Explainer* explainer)
      : run_(run),
        standing_(standing),
        explainer_(explainer),
        items_(SavedRun(run.folder).items),
        stored_(run.record.at("files").contains(examples_file) ? read_document(run.folder / examples_file)
                                                               : Document()) {}

  Document card(const ExampleQuery& example) const {
    const int64_t query = example.query;
    const SavedItem& item = *std::ranges::find(items_, standing_.items[query], &SavedItem::index);
    const Document stored = stored_for(query);
    const bool by_caption = standing_.entry.at("task") == "text_to_image";
    const size_t caption = query - (std::ranges::find(standing_.items, item.index) - standing_.items.begin());
    const at::Tensor clean = read(item.clean_image(), item.clean_image_hash);
    const at::Tensor attacked = read(item.image(), item.image_hash);
    const bool survived = standing_.attacked[query].rank <= standing_.clean[query].rank &&
                          standing_.attacked[query].similarity > standing_.entry.value("threshold", -2.0);
    const std::array kinds{survived ? "Surviving" : "Worst", "Typical", survived ? "Surviving" : "Least harmed"};
    Document card{{"kind", kinds.at(std::to_underlying(example.kind))},
                  {"file", fs::path(item.source).filename().string()},
                  {"label", item.label},
                  {"difference", nullptr},
                  {"sides", Document::array()}};
    if (clean.defined() && attacked.defined()) {
      const int64_t gain = std::max<int64_t>(128 / std::max<int64_t>(largest_change(clean, attacked), 1), 1);
      card["difference"] = {{"picture", picture(amplified_difference(clean, attacked, gain, query_side), query_side)},
                            {"gain", gain}};
    }
    for (const bool after : {false, true}) {
      const std::vector<std::string>& texts = after ? item.captions : item.clean_captions;
      const Shown shown{after ? attacked : clean, texts.empty() ? "" : texts[caption]};
      Document side = describe_side(query, after, stored, shown.image);
      for (size_t i = caption; i < (by_caption ? caption + 1 : std::min(texts.size(), most_captions)); ++i) {
        side["captions"].push_back({{"parts", marked(texts[i], (after ? item.clean_captions : item.captions)[i])}});
      }
      if (explainer_ != nullptr && !card["difference"].is_null()) {
        const at::Tensor right = answer(stored);
        side["gradcam"] = explainer_->gradcam(run_, standing_, shown, right.defined() ? right : clean);
        side["partner"] = !texts.empty() ? "its caption" : right.defined() ? "its right answer" : "its clean self";
      }
      card["sides"].push_back(side);
    }
    return card;
  }

 private:
  at::Tensor read(const std::string& name, const std::string& hash) const {
    return file_problem(run_.folder / name, hash) ? at::Tensor() : read_image(run_.folder / name);
  }

  Document stored_for(int64_t query) const {
    const Document& entry = standing_.entry;
    const std::string task =
        entry.value("task", "") + (entry.contains("protocol") ? '/' + entry.value("protocol", "") : "");
    for (const Document& stored : stored_) {
      if (stored.at("model") == entry.at("model") && stored.at("task") == task &&
          stored.at("query") == standing_.rows[query])
        return stored;
    }
    return {{"clean", Document::array()}, {"attacked", Document::array()}};
  }

  /// The best right answer among the clean results, if one can be read.
  static at::Tensor answer(const Document& stored) {
    for (const Document& result : stored.at("clean")) {
      if (at::Tensor image = result.at("right").get<bool>() ? read_result(result) : at::Tensor(); image.defined())
        return image;
    }
    return {};
  }

  Document describe_side(int64_t query, bool after, const Document& stored, const at::Tensor& image) const {
    const Ranking& ranking = (after ? standing_.attacked : standing_.clean)[query];
    const std::string task = standing_.entry.at("task");
    std::string measure = fmt::format("{} {:.3f}",
                                      task == "entailment"       ? "entailment probability"
                                      : task == "classification" ? "probability"
                                                                 : "similarity",
                                      ranking.similarity);
    if (stored.contains("match"))
      measure += fmt::format(", match probability {:.3f}", stored.at("match").at(after ? 1 : 0).get<double>());
    const char* name = after ? "attacked" : "clean";
    const Document results = describe_results(stored.at(name));
    return {{"name", name},
            {"rank", ranking.rank},
            {"measure", measure},
            {"picture", image.defined() ? Document(picture(image, query_side)) : Document()},
            {"captions", Document::array()},
            {"gradcam", nullptr},
            {"results", results},
            {"has_pictures",
             std::ranges::any_of(results, [](const Document& result) { return !result.at("picture").is_null(); })}};
  }

  const Outcome& run_;
  const Standing& standing_;
  Explainer* explainer_;
  std::vector<SavedItem> items_;
  Document stored_;
};

}  // namespace

Document example_cards(const Outcome& run, const Standing& standing, size_t count, Explainer* explainer) {
  std::vector<ExampleQuery> chosen = choose_examples(standing.clean, standing.attacked);
  chosen.resize(std::min(chosen.size(), count));
  std::ranges::stable_sort(chosen, {}, &ExampleQuery::kind);
  const Cards cards(run, standing, explainer);
  Document all = Document::array();
  for (const ExampleQuery& example : chosen) all.push_back(cards.card(example));
  return all;
}

}  // namespace misrank
