#include "misrank/runs/import/imported_captions.h"

#include <algorithm>

#include "misrank/base/error.h"
#include "misrank/text/words.h"

namespace misrank {

ImportedCaptions::ImportedCaptions(const Options& options, const Job& job) : job_(job) {
  if (!options.captions) return;
  captions_file_ = *options.captions;
  if (!fs::is_regular_file(captions_file_)) {
    throw InputError("--captions {}: there is no such file. Check the path.", captions_file_);
  }
  // Its images are only names, so no folder is looked for.
  const Dataset given =
      read_dataset({captions_file_, ".", job.dataset.is_entailment() ? std::nullopt : std::optional("all")});
  std::vector<fs::path> names;
  std::map<fs::path, size_t> places;
  for (const Item& item : given.items) {
    const auto [known, added] = places.try_emplace(item.image, names.size());
    if (added) names.push_back(item.image);
    captions_.resize(names.size());
    if (!given.is_entailment() || item.label == "entailment") {
      std::ranges::copy(item.captions, std::back_inserter(captions_[known->second]));
    }
  }
  caption_index_.emplace(names, job.dataset);
  std::map<fs::path, size_t> pairs_of_photo;
  for (int64_t item = 0; item < std::ssize(job.dataset.items); ++item) {
    const Item& clean = job.dataset.items[item];
    if (job.dataset.is_entailment() && clean.label == "entailment" && !caption_index_->numbered()) {
      turns_[item] = pairs_of_photo[clean.image]++;
    }
  }
}

std::vector<std::string> ImportedCaptions::of(int64_t item, std::atomic<int64_t>& respliced) const {
  const Item& clean = job_.dataset.items[item];
  if (!caption_index_) return clean.captions;
  const std::optional<size_t> found = caption_index_->find(item);
  std::vector<std::string> given = found ? captions_[*found] : std::vector<std::string>();
  // The entailed pairs of one photo come in the data's order.
  if (turns_.contains(item)) {
    given = turns_.at(item) < given.size() ? std::vector{given[turns_.at(item)]} : std::vector<std::string>();
  }
  if (given.size() != clean.captions.size()) {
    throw InputError("{}: has {} captions for {}, which has {}. Give one for each, in order.", captions_file_,
                     given.size(), clean.image, clean.captions.size());
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const Caption original = split_caption(clean.captions[i]);
    const int64_t allowed = job_.plan.budget.words.allowed(std::ssize(original.words));
    const int64_t as_written = words_changed(original.text, given[i]);
    const std::optional<Edits> edits = edits_from_cleaned(original, given[i]);
    const int64_t changed = edits ? std::min(std::ssize(*edits), as_written) : as_written;
    if (changed > allowed) {
      throw InputError(R"({}: "{}" has {} words changed from "{}", and the budget is {}. Raise --max-words.)",
                       captions_file_, given[i], changed, original.text, allowed);
    }
    if (!edits || changed == as_written) continue;
    given[i] = original.with(*edits);
    ++respliced;
  }
  return given;
}

}  // namespace misrank
