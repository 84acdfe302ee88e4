#pragma once

#include <cstdint>

namespace misrank {

/// Of image-text data.
enum class Side : uint8_t { images, captions };

}  // namespace misrank
