#include "misrank/runs/encode/kept_parts.h"

#include <fmt/format.h>

#include "misrank/runs/setup/cache.h"

namespace misrank {

int64_t do_parts(const Parts& parts, const ModelSource& model, const Machine& machine) {
  if (parts.count == 0) return 0;
  const auto key_of = [&](int64_t part) {
    return fmt::format("{} {} {} {} {} {}", parts.what, model.hash, nn::to_string(machine.scoring.precision),
                       c10::DeviceTypeName(machine.scoring.device.type()), machine.scoring.has_gpu_units(),
                       parts.key(part));
  };
  const fs::path store = model.random_function.empty() ? machine.team.store() : fs::path();
  int64_t cached = 0;
  machine.team.share(key_of(0), parts.count, [&](int64_t part) {
    const std::string key = key_of(part);
    if (const auto stored = store.empty() ? std::nullopt : read_stored(store, key)) return parts.restore(part, *stored);
    if (const auto known = model.wrapped ? std::nullopt : read_cached(key)) {
      cached += known->size(0);
      return parts.restore(part, *known);
    }
    const at::Tensor made = parts.make(part);
    if (!model.wrapped) write_cached(key, made);
    if (!store.empty()) write_stored(store, key, made);
  });
  return cached;
}

}  // namespace misrank
