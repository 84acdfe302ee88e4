#pragma once

// Settings of the whole process, each of which lasts as long as its object.

namespace misrank {

/// Makes the allocator keep freed memory, in huge pages. By default every large tensor is fresh pages from the system,
/// and faulting them in costs as much as a layer's arithmetic. The memory is handed back when the last of these goes.
class KeepFreedMemory {
 public:
  KeepFreedMemory();
  KeepFreedMemory(const KeepFreedMemory&) = delete;
  KeepFreedMemory& operator=(const KeepFreedMemory&) = delete;
  ~KeepFreedMemory();
};

/// Puts LibTorch's number of threads back to what it was. If `meanwhile` is not 0, it is that until then.
class RestoreThreads {
 public:
  explicit RestoreThreads(int meanwhile = 0);
  RestoreThreads(const RestoreThreads&) = delete;
  RestoreThreads& operator=(const RestoreThreads&) = delete;
  ~RestoreThreads();

 private:
  int threads_;
};

}  // namespace misrank
