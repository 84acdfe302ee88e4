#pragma once

#include <map>

#include "misrank/data/dataset.h"

namespace misrank {

using Paraphrases = std::map<std::string, std::vector<std::string>>;

/// Reads {"a caption": ["a paraphrase", ...]}, and refuses a file that covers none of these items' captions.
Paraphrases read_paraphrases(const fs::path& path, const Dataset& dataset, const std::vector<int64_t>& items);

}  // namespace misrank
