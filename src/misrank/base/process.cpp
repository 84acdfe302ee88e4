#include "misrank/base/process.h"

#include <ATen/Parallel.h>
#include <malloc.h>
#include <sys/mman.h>

#include <atomic>
#include <climits>
#include <cstdlib>

namespace misrank {

namespace {

std::atomic<int> keepers = 0;

}  // namespace

KeepFreedMemory::KeepFreedMemory() {
  if (keepers++ > 0) return;
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
  // Marks the next stretch of the heap for huge pages. Untouched, it takes no memory.
  constexpr size_t huge_page = size_t{1} << 21;
  constexpr size_t stretch = 1000 * huge_page;
  void* heap = std::aligned_alloc(huge_page, stretch);
  if (heap != nullptr) madvise(heap, stretch, MADV_HUGEPAGE);
  std::free(heap);
}

KeepFreedMemory::~KeepFreedMemory() {
  if (--keepers > 0) return;
  // glibc's default limit, and the thresholds that it settles on by itself once large blocks have been freed.
  mallopt(M_MMAP_MAX, 65536);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  malloc_trim(0);
}

RestoreThreads::RestoreThreads(int meanwhile) : threads_(at::get_num_threads()) {
  if (meanwhile > 0) at::set_num_threads(meanwhile);
}

RestoreThreads::~RestoreThreads() {
  if (at::get_num_threads() != threads_) at::set_num_threads(threads_);
}

}  // namespace misrank
