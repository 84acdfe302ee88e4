#include "misrank/attacks/text_cache.h"

#include <ATen/ATen.h>

#include <algorithm>

namespace misrank {

TextCache::TextCache(const Context& context, at::Tensor (Surrogate::*method)(const std::vector<std::string>&) const)
    : encode_([&context, method](const std::vector<Key>& keys) {
        std::vector<std::string> texts;
        texts.reserve(keys.size());
        for (const Key& key : keys) texts.push_back(key.second);
        return join(context, [&](const Surrogate& surrogate) { return (surrogate.*method)(texts); });
      }) {}

at::Tensor TextCache::operator()(const std::vector<Key>& texts) {
  std::vector<Key> fresh;
  for (const Key& key : texts) {
    if (rows_.try_emplace(key).second) fresh.push_back(key);
  }
  constexpr int64_t together = 32;
  for (int64_t first = 0; first < std::ssize(fresh); first += together) {
    const std::vector<Key> keys(fresh.begin() + first, fresh.begin() + std::min(first + together, std::ssize(fresh)));
    const Joined encoded = encode_(keys);
    widths_ = encoded.widths;
    for (int64_t i = 0; i < std::ssize(keys); ++i) rows_[keys[i]] = encoded.rows[i];
  }
  std::vector<at::Tensor> rows;
  rows.reserve(texts.size());
  for (const Key& key : texts) rows.push_back(rows_.at(key));
  return at::stack(rows);
}

std::vector<TextCache::Key> captions_of(const Batch& batch, const std::vector<Edits>& edits) {
  std::vector<TextCache::Key> texts;
  for (int64_t query = 0; query < std::ssize(batch.queries); ++query) {
    for (const Caption& caption : batch.queries[query].captions) {
      texts.emplace_back(query, edits.empty() ? caption.text : caption.with(edits[texts.size()]));
    }
  }
  return texts;
}

}  // namespace misrank
