#include "misrank/runs/setup/team.h"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <sstream>

#include "misrank/base/error.h"
#include "misrank/base/settings.h"
#include "misrank/runs/setup/cache.h"
#include "misrank/runs/setup/output.h"

namespace misrank {
namespace {

int64_t count_in(const char* variable, int64_t fallback) {
  const std::optional<std::string> text = environment(variable);
  if (!text) return fallback;
  const double value = parse_number(*text).value_or(-1);
  if (value < 0 || value > 1e6) throw InputError("{}={}: expected a count. Correct it, or unset it.", variable, *text);
  return static_cast<int64_t>(value);
}

/// From a list such as "2(x3),1", which gives two to each of three nodes and one to the next.
int64_t slurm_tasks_here() {
  int64_t node = count_in("SLURM_NODEID", 0);
  std::istringstream list(environment("SLURM_STEP_TASKS_PER_NODE").value_or(""));
  for (std::string part; std::getline(list, part, ',');) {
    const size_t times = part.find('x');
    node -= times == std::string::npos ? 1 : std::strtol(part.c_str() + times + 1, nullptr, 10);
    if (node < 0) return std::strtol(part.c_str(), nullptr, 10);
  }
  return 1;
}

int64_t allowed_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : sysconf(_SC_NPROCESSORS_ONLN);
}

/// Whether Slurm has given each task cores of its own.
bool is_bound_by_slurm() { return !environment("WORLD_SIZE") && allowed_cores() < count_in("SLURM_CPUS_ON_NODE", 0); }

}  // namespace

Team::Team() {
  const auto text = [](const char* variable) { return environment(variable).value_or(""); };
  if (environment("WORLD_SIZE")) {
    size = count_in("WORLD_SIZE", 1);
    rank = count_in("RANK", 0);
    local_size = count_in("LOCAL_WORLD_SIZE", 1);
    local_rank = count_in("LOCAL_RANK", 0);
    name = fmt::format("torchrun {} {} {}", text("TORCHELASTIC_RUN_ID"), text("MASTER_ADDR"), text("MASTER_PORT"));
  } else if (environment("SLURM_STEP_NUM_TASKS")) {  // a batch script has SLURM_NTASKS too, and is one process
    size = count_in("SLURM_STEP_NUM_TASKS", 1);
    rank = count_in("SLURM_PROCID", 0);
    local_size = slurm_tasks_here();
    local_rank = count_in("SLURM_LOCALID", 0);
    name = fmt::format("slurm {} {}", text("SLURM_JOB_ID"), text("SLURM_STEP_ID"));
  }
  local_size = std::max<int64_t>(local_size, 1);
  if (size > 1) return;
  rank = local_rank = 0;
  size = local_size = 1;
  name = new_name();
}

std::string Team::new_name() {
  std::random_device random;
  return fmt::format("alone {} {}", random(), random());
}

int64_t Team::machine_threads() const { return allowed_cores() * (is_bound_by_slurm() ? local_size : 1); }

int64_t Team::own_threads() const { return std::max<int64_t>(machine_threads() / local_size, 1); }

bool Team::may_have_written(const fs::path& path) const {
  std::error_code missing;
  return size > 1 && fs::last_write_time(path, missing) > started_;
}

void Team::meet_in(const fs::path& out, bool continues) {
  store_ = create_output(out) / store_name;
  const auto leave = [store = store_] {
    std::error_code in_use;
    if (std::uncaught_exceptions() == 0) fs::remove_all(store, in_use);
    fs::remove(store, in_use);  // if it is empty
  };
  const auto enter = [&](bool alone) {
    if (alone && !continues) fs::remove_all(store_);
    fs::create_directory(store_);
  };
  meeting_ = std::make_shared<LockFile>(out / ".misrank-team-lock", name, enter, leave);
}

void Team::share(const std::string& work, int64_t parts, const std::function<void(int64_t part)>& visit) const {
  if (std::error_code unwritable; !meeting_ && size > 1) {
    fs::create_directories(cache_folder(), unwritable);
    if (access(cache_folder().c_str(), W_OK) == 0)
      meeting_ = std::make_shared<LockFile>(cache_folder() / (".misrank-team-" + hash_bytes(name)), name);
  }
  if (meeting_) return meeting_->share(work, parts, visit);
  for (int64_t part = 0; part < parts; ++part) visit(part);
}

bool is_scratch(const fs::path& path) {
  return AtomicFile::is_leftover(path) || path.filename().string().starts_with(".misrank-");
}

}  // namespace misrank
