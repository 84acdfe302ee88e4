#include "misrank/runs/setup/cache.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "misrank/base/error.h"
#include "misrank/base/progress.h"
#include "misrank/base/settings.h"
#include "misrank/io/safetensors.h"

namespace misrank {
namespace {

// Change this with anything that changes an embedding or a gradient, such as decoding, preprocessing or rounding.
constexpr std::string_view generation = "3";
constexpr std::string_view extension = ".misrank-cache";

fs::path path_for(const fs::path& folder, const std::string& key) {
  return folder / (hash_bytes(fmt::format("{} {}", generation, key)) + std::string(extension));
}

double capacity() {
  const std::string text = environment("MISRANK_CACHE_MB").value_or("2000");
  const double megabytes = parse_number(text).value_or(-1);
  if (megabytes < 0) throw InputError("MISRANK_CACHE_MB={}: expected a number of megabytes, or 0 for no cache.", text);
  return megabytes * 1e6;
}

void evict(double allowed) {
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(cache_folder())) {
    if (entry.path().extension() != extension) continue;
    std::error_code gone;  // another process may be evicting too
    const auto used = entry.last_write_time(gone);
    const uintmax_t size = entry.file_size(gone);
    if (!gone) entries.emplace_back(used, size, entry.path());
  }
  std::ranges::sort(entries, std::greater());
  for (const auto& [used, size, path] : entries) {
    allowed -= static_cast<double>(size);
    if (allowed < 0) fs::remove(path);
  }
}

}  // namespace

fs::path cache_folder() { return environment_path("MISRANK_CACHE", user_cache() / "misrank"); }

std::optional<at::Tensor> read_cached(const std::string& key) {
  return capacity() == 0 ? std::nullopt : read_stored(cache_folder(), key);
}

void write_stored(const fs::path& folder, const std::string& key, const at::Tensor& tensor) {
  write_safetensors(path_for(folder, key), {{hash_values(tensor), tensor}});
}

std::optional<at::Tensor> read_stored(const fs::path& folder, const std::string& key) {
  const fs::path path = path_for(folder, key);
  try {
    const SafetensorsFile file(path);
    for (const std::string& name : file.names()) {
      at::Tensor tensor = file.read(name).clone();
      if (hash_values(tensor) != name) continue;  // it is stored under its hash, which shows any damage
      std::error_code read_only;
      fs::last_write_time(path, fs::file_time_type::clock::now(), read_only);
      return tensor;
    }
    return std::nullopt;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

void write_cached(const std::string& key, const at::Tensor& tensor) {
  const double allowed = capacity();
  if (allowed == 0) return;
  try {
    fs::create_directories(cache_folder());
    write_stored(cache_folder(), key, tensor);
    // Listing the cache after each of a large gallery's blocks would take quadratic time.
    static std::atomic<int64_t> unlisted = INT64_MAX / 2;
    unlisted += static_cast<int64_t>(tensor.nbytes());
    if (static_cast<double>(unlisted) < allowed / 100) return;
    unlisted = 0;
    evict(allowed);
  } catch (const std::runtime_error& error) {
    static std::once_flag told;
    std::call_once(told, [&] { notice(fmt::format("Embeddings are not being cached: {}", error.what())); });
  }
}

}  // namespace misrank
