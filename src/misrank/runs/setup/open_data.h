#pragma once

// Opening a command's data, with every check that can be made before the long work.

#include "misrank/base/error.h"
#include "misrank/data/dataset.h"
#include "misrank/runs/setup/options.h"

namespace misrank {

enum class DataUse : uint8_t { queries, training, saved_run };

/// From --data, --images, --split and --protocol. It opens no image file, unless --skip-bad needs to know the bad ones.
Dataset open_dataset(const Options& options, DataUse use = DataUse::queries);

/// Hashes every image, and decodes those not seen before. All the bad ones are named in one error.
void check_images(Dataset& dataset);

/// If there are any `problems`, throws them in one error. They are of `count` things, which are `what`, such as
/// "images".
void refuse_problems(const std::vector<std::string>& problems, size_t count, std::string_view what,
                     std::string_view remedy = {});

}  // namespace misrank
