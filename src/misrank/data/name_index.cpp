#include "misrank/data/name_index.h"

#include <algorithm>

#include "misrank/base/error.h"

namespace misrank {
namespace {

/// How many parts at the ends of two paths agree, extensions apart.
size_t shared_ending(fs::path a, fs::path b) {
  a.replace_extension();
  b.replace_extension();
  const std::vector<fs::path> left(a.begin(), a.end());
  const std::vector<fs::path> right(b.begin(), b.end());
  return std::mismatch(left.rbegin(), left.rend(), right.rbegin(), right.rend()).first - left.rbegin();
}

std::string without_leading_zeros(const std::string& text) {
  return text.substr(std::min(text.find_first_not_of('0'), text.size() - 1));
}

}  // namespace

NameIndex::NameIndex(const std::vector<fs::path>& names, const Dataset& dataset)
    : names_(names), dataset_(dataset), claims_(names.size()) {
  for (size_t i = 0; i < names.size(); ++i) by_stem_[names[i].stem()].push_back(i);
  for (const Item& item : dataset.items) {
    const auto alike = by_stem_.find(item.path().stem());
    if (alike == by_stem_.end() || !item.is_query()) continue;
    numbered_ = false;
    for (const size_t name : alike->second) {
      auto& [most, images] = claims_[name];
      const size_t parts = shared_ending(names[name], item.image);
      if (parts > most) images.clear();
      if (parts >= most) images.insert(item.image);
      most = std::max(most, parts);
    }
  }
  if (!numbered_) return;
  by_stem_.clear();
  for (size_t i = 0; i < names.size(); ++i) by_stem_[without_leading_zeros(names[i].stem())].push_back(i);
}

std::optional<size_t> NameIndex::find(int64_t item) const {
  const fs::path image = dataset_.items[item].path();
  const auto alike = by_stem_.find(numbered_ ? std::to_string(item) : image.stem().string());
  if (alike == by_stem_.end()) return std::nullopt;
  std::vector<size_t> found = alike->second;
  if (!numbered_) std::erase_if(found, [&](size_t name) { return !claims_[name].second.contains(image); });
  if (found.empty()) return std::nullopt;
  if (found.size() > 1) {
    throw InputError("{}: could be {} or {}. Keep one.", image.string(), names_[found[0]].string(),
                     names_[found[1]].string());
  }
  if (const std::set<fs::path>& images = claims_[found[0]].second; images.size() > 1) {
    throw InputError("{}: could be for {} or for {}. Keep the data's folders in its path.", names_[found[0]].string(),
                     images.begin()->string(), images.rbegin()->string());
  }
  return found[0];
}

}  // namespace misrank
