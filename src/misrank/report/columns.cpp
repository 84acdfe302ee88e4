#include "misrank/report/columns.h"

#include <fmt/format.h>
#include <glib.h>

#include <algorithm>
#include <cstring>

namespace misrank {

std::string spaced(std::string name) {
  std::ranges::replace(name, '_', ' ');
  return name;
}

std::string printable(const std::string& text) {
  std::string valid =
      std::unique_ptr<char, void (*)(void*)>(g_utf8_make_valid(text.data(), std::ssize(text)), g_free).get();
  std::ranges::replace_if(valid, [](unsigned char letter) { return letter < ' '; }, ' ');
  return valid;
}

std::vector<Metric> columns_of(const Document& entry) {
  std::vector<Metric> columns;
  std::ranges::copy_if(all_metrics, std::back_inserter(columns), [&](const Metric& metric) {
    return entry.at("clean").contains(metric.key) && metric.kind != Metric::Kind::plain_average_precision;
  });
  return columns;
}

Metric leading_score(const Document& entry) {
  return entry.contains("threshold") ? columns_of(entry).back() : columns_of(entry).front();
}

std::string get_long_heading(const Metric& leading) {
  if (leading.kind == Metric::Kind::detection) return "Detection";
  return std::string_view(leading.key) == "accuracy" ? "Accuracy" : "Recall@1";
}

double passes_per_image(const Document& cost, double images, double surrogates) {
  return (cost.at("image_forward").get<double>() + cost.at("image_backward").get<double>()) / 2 / images / surrogates;
}

std::string format_cells(const std::vector<Metric>& columns, const Document* scores) {
  std::string row;
  for (const auto& [key, heading, kind, k] : columns) {
    const size_t width = std::max<size_t>(7, std::strlen(heading) + 1);
    row += scores == nullptr ? fmt::format("{:>{}}", heading, width)
                             : fmt::format("{:{}.1f}", scores->at(key).get<double>(), width);
  }
  return row;
}

std::string format_title(const Document& entry) {
  const auto text_of = [&](const char* key) { return entry.at(key).get<std::string>(); };
  std::string text = fmt::format("{} ({}, {})\n{}{}: {} ", text_of("model"), text_of("role"), text_of("precision"),
                                 spaced(text_of("task")), entry.contains("protocol") ? ", " + text_of("protocol") : "",
                                 entry.at("queries").get<int64_t>());
  const auto gallery = entry.at("gallery").get<int64_t>();
  text += text_of("task") == "entailment"
              ? "pairs"
              : fmt::format(fmt::runtime(text_of("task") == "classification" ? "images and {} classes"
                                                                             : "queries in a gallery of {}"),
                            gallery);
  if (entry.contains("threshold")) {
    text += fmt::format("; detected above {:.4f}, for {:g}% false matches", entry.at("threshold").get<double>(),
                        entry.at("false_match_rate").get<double>());
  }
  if (entry.contains("target_defence")) text += "; saved images go through " + text_of("target_defence");
  if (entry.contains("defence")) text += "; defended by " + text_of("defence");
  if (entry.value("gallery_attacked", false)) {
    text += entry.value("gallery_mode", "") == "relevant" ? ", where each query meets only its own items attacked"
                                                          : ", where attacked items replace their originals";
  }
  if (entry.contains("reranked")) {
    text += fmt::format("; the top {} are re-ranked", entry.at("reranked").get<int64_t>());
  }
  if (entry.contains("captions_cut"))
    text += fmt::format("; {} captions are longer than it reads, and are cut", entry.at("captions_cut").dump());
  if (const int64_t left_out = entry.at("queries_without_answer"); left_out > 0) {
    text += fmt::format("; {} more have no right answer and are left out", left_out);
  }
  return text + '\n';
}

}  // namespace misrank
