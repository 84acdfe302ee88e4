// Exact ranks among random embeddings, each query with ten right answers that lie all through its ranking.
//
//   bench_search QUERIES GALLERY WIDTH
//
// Prints the seconds.

#include <ATen/ATen.h>
#include <fmt/format.h>

#include "misrank/base/process.h"
#include "misrank/base/progress.h"
#include "misrank/base/random.h"
#include "misrank/metrics/ranks.h"

int main(int argc, char** argv) try {
  using namespace misrank;
  if (argc != 4) throw std::runtime_error("usage: bench_search QUERIES GALLERY WIDTH");
  const KeepFreedMemory memory;
  const int64_t size = std::stol(argv[2]);
  const at::Tensor queries = Random(0).normal({std::stol(argv[1]), std::stol(argv[3])}, 1);
  const at::Tensor gallery = Random(1).normal({size, queries.size(1)}, 1);

  const Stopwatch stopwatch;
  search(queries, gallery, [&](int64_t query) {
    Answers answers;
    for (int64_t i = 0; i < 10; ++i) answers.right.push_back((query + i * (size / 10)) % size);
    return answers;
  });
  fmt::print("{}\n", stopwatch.seconds());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
