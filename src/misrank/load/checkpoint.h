#pragma once

#include "misrank/load/model_source.h"

namespace misrank {

/// Fetches and checks a folder, a hub model or a description, without reading its weights into memory.
ModelSource open_checkpoint(const std::string& name);

}  // namespace misrank
