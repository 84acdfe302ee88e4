#pragma once

#include <ATen/Parallel.h>

#include <cstdint>

namespace misrank {

/// Calls `work(i)` for each i below `count`, on all threads. The first exception is rethrown.
template <typename Work>
void for_each_index(int64_t count, const Work& work) {
  at::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) work(i);
  });
}

}  // namespace misrank
