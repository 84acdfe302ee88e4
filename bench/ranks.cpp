// Scores a search of Market-1501's shape from embeddings, through its protocol.
//
//   bench_ranks TIMES WIDTH
//
// Prints the seconds, and the megabytes taken beyond the embeddings. These are random, so right answers lie all through
// the ranking, as after an attack.

#include <ATen/ATen.h>
#include <fmt/format.h>

#include "misrank/base/process.h"
#include "misrank/base/progress.h"
#include "misrank/base/random.h"
#include "misrank/data/tasks.h"
#include "misrank/metrics/scores.h"

namespace misrank {
namespace {

double peak_megabytes() {
  for (const std::string& line : read_lines("/proc/self/status")) {
    if (line.starts_with("VmHWM:")) return std::stod(line.substr(6)) / 1000;
  }
  return 0;
}

void measure(int64_t times, int64_t width) {
  const int64_t queries = 3368 * times;
  const int64_t gallery = 19732 * times;
  Random random(0);
  const at::Tensor rows = random.normal({queries + gallery, width}, 1);
  const double before = peak_megabytes();

  Dataset dataset;
  for (int64_t item = 0; item < queries + gallery; ++item) {
    const Role role = item < queries ? Role::query : item < queries + 3819 * times ? Role::junk : Role::gallery;
    dataset.items.push_back({.image = std::to_string(item),
                             .label = role == Role::junk ? "-1" : std::to_string(random.below(750 * times)),
                             .role = role,
                             .camera = std::to_string(random.below(6)),
                             .pixel_hash = static_cast<uint64_t>(item)});
  }
  const Stopwatch stopwatch;
  const Task task = make_tasks(dataset, choose_items(dataset, {}, {}, 0, false)).front();
  const double map = average_metric(*find_metric("map"),
                                    search(rows.slice(0, 0, queries), Gallery(rows.slice(0, queries)), task.answers));
  fmt::print("{} queries against {}, width {}: {:.2f} s, {:.0f} MB beyond the embeddings, mAP {:.2f}\n", queries,
             gallery, width, stopwatch.seconds(), peak_megabytes() - before, map);
}

}  // namespace
}  // namespace misrank

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: bench_ranks TIMES WIDTH");
  const misrank::KeepFreedMemory memory;
  misrank::measure(std::stol(argv[1]), std::stol(argv[2]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
