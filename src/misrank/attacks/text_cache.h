#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "misrank/attacks/objectives.h"

namespace misrank {

/// The joined rows of a batch's texts, each encoded once.
class TextCache {
 public:
  /// A text, and the query of the batch that it goes with.
  using Key = std::pair<int64_t, std::string>;
  using Encode = std::function<Joined(const std::vector<Key>&)>;

  explicit TextCache(Encode encode) : encode_(std::move(encode)) {}
  /// Of a method of every surrogate, such as `encode_text`.
  TextCache(const Context& context, at::Tensor (Surrogate::*method)(const std::vector<std::string>&) const);

  /// Encodes those that are new, together.
  at::Tensor operator()(const std::vector<Key>& texts);
  /// Known once there has been a text.
  const std::vector<int64_t>& widths() const { return widths_; }

 private:
  Encode encode_;
  std::map<Key, at::Tensor> rows_;
  std::vector<int64_t> widths_;
};

/// Every caption of every query in turn, with its edits if there are any.
std::vector<TextCache::Key> captions_of(const Batch& batch, const std::vector<Edits>& edits = {});

}  // namespace misrank
