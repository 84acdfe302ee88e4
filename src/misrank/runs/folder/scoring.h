#pragma once

#include "misrank/data/dataset.h"
#include "misrank/models/defence.h"
#include "misrank/runs/setup/options.h"

namespace misrank {

/// Null for "none". `option` names the text in errors.
std::shared_ptr<const Defence> read_defence(std::string_view option, const std::string& text);

/// What a query meets in the gallery.
enum class GalleryMode : uint8_t {
  clean,
  attacked,  // every attacked item in place of its original, as in the image-text papers
  relevant   // only the query's own relevant items, so that its score does not depend on the sample
};
constexpr std::array<std::string_view, 3> gallery_mode_names{"clean", "attacked", "relevant"};

/// The options that decide how queries are scored.
struct Scoring {
  /// What the options leave open is as in `stored`, a run's settings, or else the default.
  Scoring(const Options& options, const Dataset& dataset, const Document& stored = Document::object());

  /// As a run's settings.
  Document describe() const;

  GalleryMode gallery = GalleryMode::clean;
  // Saved images go through these in turn. The attack knew only of the second.
  std::shared_ptr<const Defence> target_defence;
  std::shared_ptr<const Defence> defence;
  std::optional<double> false_match_rate;  // for copy detection, as a share
};

}  // namespace misrank
