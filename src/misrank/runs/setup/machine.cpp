#include "misrank/runs/setup/machine.h"

#include <ATen/Parallel.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "misrank/attacks/attack.h"
#include "misrank/base/device.h"
#include "misrank/base/error.h"
#include "misrank/kernels/kernels.h"
#include "misrank/load/model_source.h"

namespace misrank {
namespace {

std::string processor_name() {
  if (!fs::exists("/proc/cpuinfo")) return "unknown";
  for (const std::string& line : read_lines("/proc/cpuinfo")) {
    if (line.starts_with("model name")) return line.substr(std::min(line.find(':') + 2, line.size()));
  }
  return "unknown";
}

}  // namespace

Machine::Machine(const Options& options, bool crafts) {
  const std::optional<nn::Precision> asked = nn::parse_precision(options.precision);
  if (!asked && options.precision != "auto") {
    throw InputError("--precision {}: expected auto, {}.", options.precision, fmt::join(nn::precision_names, ", "));
  }
  if (asked > nn::Precision::bf16 && !crafts) {
    throw InputError("--precision {}: only crafts attacks, and never scores or trains. Use auto, bf16 or fp32.",
                     options.precision);
  }
  const c10::Device device = find_device(options.device, team.local_rank);
  // torchrun sets OMP_NUM_THREADS to 1, so LibTorch's own default says nothing there.
  if (options.threads || team.size > 1)
    at::set_num_threads(static_cast<int>(options.threads.value_or(team.own_threads())));
  // Batches are those that one process would take, so that a team rounds as it would.
  const int64_t threads = team.size > 1 && !options.threads ? team.machine_threads() : at::get_num_threads();
  const nn::Precision native = nn::native_precision(device);
  crafting = {.precision = asked.value_or(native), .device = device};
  scoring = {.precision = std::min(crafting.precision, native), .gradients = false, .device = device};
  require(crafting.precision, "--precision " + options.precision);

  batch = options.batch.value_or(device.is_cpu() ? std::clamp<int64_t>(threads, 4, 8) : 32);
  joint_batch = options.batch.value_or(device.is_cpu() ? 2 : 8);
  if (options.batch) return;
  least_pixels = batch * 128 * 128;
  most_pixels = std::max<int64_t>(batch, 8) * 384 * 384;
}

void Machine::require(nn::Precision precision, std::string_view source) const {
  if (precision > nn::Precision::bf16 && !nn::has_int8(crafting.device)) {
    throw InputError("{}: int8 runs only on a CPU with AVX2. Use such a CPU, with --device cpu.", source);
  }
}

std::string Machine::scoring_precision(const ModelSource& model) const {
  return std::string(model.wrapped ? "own" : nn::to_string(scoring.precision));
}

int64_t Machine::batch_for(const Preprocessing& input) const {
  return input.height == 0
             ? batch
             : std::clamp<int64_t>(least_pixels / (input.height * input.width), batch, std::max<int64_t>(batch, 64));
}

int64_t Machine::batch_for(const Plan& plan, const Preprocessing& input) const {
  if (!plan.budget.words.any()) return batch_for(input);
  return plan.info->uses_soft_captions ? joint_batch : batch;
}

Document Machine::describe() const {
  return {{"cpu", processor_name()},
          {"device", crafting.device.str()},
          {"kernels", crafting.kernels() != nullptr ? crafting.kernels()->name
                      : crafting.has_gpu_units()    ? "cuda"
                                                    : "LibTorch"},
          {"threads", at::get_num_threads()},
          {"batch", batch}};
}

}  // namespace misrank
