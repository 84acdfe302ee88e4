#include "misrank/models/pair_logits.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>

#include "misrank/base/error.h"
#include "misrank/base/progress.h"

namespace misrank {
namespace {

constexpr int64_t texts_together = 96;

void sort_unique(std::vector<int32_t>& values) {
  std::ranges::sort(values);
  values.erase(std::ranges::unique(values).begin(), values.end());
}

at::Tensor logits_of(const Fusion& fusion, const Fusion::Reader& reader, std::span<const int32_t> texts,
                     const std::vector<at::Tensor>& states) {
  std::vector<at::Tensor> rows;
  nn::Sequences sequences;
  for (const int32_t text : texts) {
    rows.push_back(states[text]);
    sequences.append(states[text].size(0));
  }
  return fusion.logits(reader(at::cat(rows), sequences));
}

}  // namespace

void PairLogits::want(int64_t image, int64_t text) { texts_[image].push_back(static_cast<int32_t>(text)); }

std::vector<at::Tensor> PairLogits::read_texts(const Model& model, const std::vector<std::string>& texts) const {
  std::vector<bool> is_wanted(texts.size());
  for (const std::vector<int32_t>& of_image : texts_) {
    for (const int32_t text : of_image) is_wanted[text] = true;
  }
  std::vector<size_t> wanted;
  for (size_t text = 0; text < texts.size(); ++text) {
    if (is_wanted[text]) wanted.push_back(text);
  }
  std::vector<at::Tensor> states(texts.size());
  Progress progress("Reading captions with " + model.name, static_cast<double>(wanted.size()));
  for (int64_t first = 0; first < std::ssize(wanted); first += texts_together) {
    progress.update(static_cast<double>(first));
    std::vector<std::string> some(std::min(texts_together, std::ssize(wanted) - first));
    for (size_t i = 0; i < some.size(); ++i) some[i] = texts[wanted[first + i]];
    const Tokens tokens = model.tokenize(some);
    const at::Tensor rows = model.fusion->text_states(tokens);
    for (int64_t i = 0; i < std::ssize(some); ++i) {
      states[wanted[first + i]] = rows.narrow(0, tokens.sequences.starts()[i], tokens.sequences.length(i));
    }
  }
  return states;
}

std::vector<std::vector<int64_t>> PairLogits::batches(int64_t size) {
  std::vector<std::vector<int64_t>> all;
  for (int64_t image = 0; image < std::ssize(texts_); ++image) {
    sort_unique(texts_[image]);
    if (texts_[image].empty()) continue;
    if (all.empty() || std::ssize(all.back()) == size) all.emplace_back();
    all.back().push_back(image);
  }
  return all;
}

int64_t PairLogits::count(const std::vector<int64_t>& images) const {
  int64_t pairs = 0;
  for (const int64_t image : images) pairs += std::ssize(texts_[image]);
  return pairs;
}

at::Tensor PairLogits::fuse(const Model& model, const std::vector<int64_t>& images, const at::Tensor& pixels,
                            const std::vector<std::string>& texts, const std::function<void(int64_t)>& report) {
  const at::NoGradGuard no_gradients;
  if (text_states_.empty()) text_states_ = read_texts(model, texts);
  const at::Tensor image_states = model.fusion->image_states(pixels.to(model.device));
  std::vector<at::Tensor> parts;
  for (int64_t i = 0; i < std::ssize(images); ++i) {
    const Fusion::Reader reader = model.fusion->look_at(image_states[i]);
    for (std::span<const int32_t> rest = texts_[images[i]]; !rest.empty();) {
      const auto next = rest.first(std::min(texts_together, std::ssize(rest)));
      rest = rest.subspan(next.size());
      parts.push_back(logits_of(*model.fusion, reader, next, text_states_));
      report(std::ssize(next));
    }
  }
  at::Tensor logits = at::cat(parts).cpu().contiguous();
  if (!logits.isfinite().all().item<bool>()) {
    throw InputError("{} gave a logit that is not finite. Check its weights, or try --precision fp32.", model.name);
  }
  restore(images, logits);
  return logits;
}

void PairLogits::restore(const std::vector<int64_t>& images, const at::Tensor& logits) {
  int64_t first = 0;
  for (const int64_t image : images) {
    logits_[image] = logits.narrow(0, first, std::ssize(texts_[image]));
    first += std::ssize(texts_[image]);
  }
}

std::span<const float> PairLogits::operator()(int64_t image, int64_t text) const {
  const auto found = std::ranges::lower_bound(texts_[image], text);
  TORCH_CHECK(found != texts_[image].end() && *found == text, "that pair was not wanted");
  const int64_t classes = logits_[image].size(1);
  return {logits_[image].const_data_ptr<float>() + (found - texts_[image].begin()) * classes,
          static_cast<size_t>(classes)};
}

}  // namespace misrank
