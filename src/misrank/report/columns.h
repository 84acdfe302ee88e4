#pragma once

// What the tables of runs and of audits share.

#include <array>
#include <string>
#include <vector>

#include "misrank/io/json.h"
#include "misrank/metrics/metric.h"

namespace misrank {

/// In the order of ranks.csv.
constexpr std::array<std::string_view, 5> condition_names{"clean", "unperturbed", "attacked", "images_only",
                                                          "captions_only"};

/// The scores that an entry has.
std::vector<Metric> columns_of(const Document& entry);
/// The one that a report leads with.
Metric leading_score(const Document& entry);
/// That metric at the start of a sentence.
std::string get_long_heading(const Metric& leading);
/// Of a results document's "cost", for each image and surrogate.
double passes_per_image(const Document& cost, double images, double surrogates);
/// The headings, or with `scores` their values.
std::string format_cells(const std::vector<Metric>& columns, const Document* scores = nullptr);
/// Two lines: the model, and the task.
std::string format_title(const Document& entry);
std::string spaced(std::string name);
/// Valid UTF-8, with spaces for control characters.
std::string printable(const std::string& text);

}  // namespace misrank
