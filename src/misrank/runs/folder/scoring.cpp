#include "misrank/runs/folder/scoring.h"

#include <algorithm>
#include <utility>

#include "misrank/base/error.h"
#include "misrank/base/settings.h"
#include "misrank/io/image.h"

namespace misrank {
namespace {

GalleryMode parse_gallery_mode(const std::string& name) {
  const auto* found = std::ranges::find(gallery_mode_names, name);
  if (found == gallery_mode_names.end()) throw InputError("--gallery {}: expected attacked, relevant or clean.", name);
  return static_cast<GalleryMode>(found - gallery_mode_names.begin());
}

GalleryMode get_default_gallery_mode(const Options& options, const Dataset& dataset) {
  if (!dataset.has_captions()) return GalleryMode::clean;
  const bool is_sample = options.sample || options.limit;
  return is_sample && dataset.has_gallery() ? GalleryMode::relevant : GalleryMode::attacked;
}

GalleryMode read_gallery(const std::string& option, const Dataset& dataset) {
  const GalleryMode mode = parse_gallery_mode(option);
  if (!dataset.has_gallery()) {
    throw IdleOption("--gallery",
                     dataset.is_entailment() ? "entailment has no gallery" : "classification has no gallery");
  }
  if (mode == GalleryMode::clean) return mode;
  if (mode == GalleryMode::relevant && !dataset.has_captions()) {
    throw InputError("--gallery relevant: needs captions, and the data has none. Use clean or attacked.");
  }
  if (dataset.kind == Dataset::Kind::copies) {
    throw InputError("--gallery attacked would leave a copy no original to find. Remove it.");
  }
  if (!std::ranges::contains(dataset.items, Role::both, &Item::role)) {
    throw IdleOption("--gallery", "no query is in the gallery");
  }
  return mode;
}

double read_rate(std::string_view text) {
  const bool percent = text.ends_with('%');
  const double rate = parse_number(text.substr(0, text.size() - (percent ? 1 : 0))).value_or(-1) / (percent ? 100 : 1);
  if (rate < 0 || rate >= 1) {
    throw InputError("--false-match-rate {}: expected a share of the pairs under 1, such as 0.1% or 0.001.", text);
  }
  if (!percent && rate > 0.05) {
    throw InputError("--false-match-rate {0}: could be a share or a percentage. Write {0}% or {1:g}%.", text,
                     100 * rate);
  }
  return rate;
}

}  // namespace

std::shared_ptr<const Defence> read_defence(std::string_view option, const std::string& text) {
  if (text == "none") return nullptr;
  return std::make_shared<const Defence>(option, text, [](const at::Tensor& image, int64_t quality) {
    return decode_image(encode_jpeg(image, quality), "a defended image");
  });
}

Scoring::Scoring(const Options& options, const Dataset& dataset, const Document& stored) {
  const auto kept = [&](const char* key) { return stored.value(key, Document()); };
  gallery = options.gallery              ? read_gallery(*options.gallery, dataset)
            : stored.contains("gallery") ? parse_gallery_mode(kept("gallery"))
                                         : get_default_gallery_mode(options, dataset);

  const auto kept_defence = [&](const char* key) {
    return kept(key).is_null() ? "none" : kept(key).get<std::string>();
  };
  target_defence = read_defence("--target-defence", options.target_defence.value_or(kept_defence("target-defence")));
  defence = stored.empty() ? options.attack.adaptation.defence : read_defence("--defence", kept_defence("defence"));

  if (dataset.kind == Dataset::Kind::copies) {
    false_match_rate =
        options.false_match_rate ? read_rate(*options.false_match_rate) : stored.value("false-match-rate", 0.001);
  } else if (options.false_match_rate) {
    throw IdleOption("--false-match-rate", "the task is not copy detection");
  }
}

Document Scoring::describe() const {
  return {{"gallery", gallery_mode_names[std::to_underlying(gallery)]},
          {"defence", defence ? Document(defence->to_string()) : Document()},
          {"target-defence", target_defence ? Document(target_defence->to_string()) : Document()},
          {"false-match-rate", false_match_rate ? Document(*false_match_rate) : Document()}};
}

}  // namespace misrank
