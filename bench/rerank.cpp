// Times misrank's side of bench/rerank.py: re-ranking a synthetic job, through the code that scoring runs.
//
//   bench_rerank MODEL PRECISION CAPTIONS IMAGES DEPTH VERSIONS READ
//
// CAPTIONS is a file with one on each line. There are five for each image, with random embeddings. With VERSIONS 2 the
// job is a joint attack's: five conditions, over three sets of images and two of captions. It stops after READ images,
// and prints the seconds for a pair, the job's different pairs, and the peak megabytes.

#include <ATen/ATen.h>
#include <sys/resource.h>

#include <iostream>

#include "misrank/base/error.h"
#include "misrank/base/process.h"
#include "misrank/base/progress.h"
#include "misrank/load/checkpoint.h"
#include "misrank/metrics/reranking.h"
#include "misrank/models/pair_logits.h"
#include "misrank/runs/setup/machine.h"

namespace misrank {
namespace {

/// Asks for both directions' shortlists between one set of images and one of captions.
void want_shortlists(PairLogits& pairs, const at::Tensor& images, int64_t first_image, const at::Tensor& texts,
                     int64_t first_text, int64_t depth) {
  int64_t query = 0;
  for (const auto& list : shortlists(images, texts, depth)) {
    for (const int32_t text : list) pairs.want(first_image + query, first_text + text);
    ++query;
  }
  query = 0;
  for (const auto& list : shortlists(texts, images, depth)) {
    for (const int32_t image : list) pairs.want(first_image + image, first_text + query);
    ++query;
  }
}

void run(const std::vector<std::string>& arguments) {
  const KeepFreedMemory memory;
  Options options;
  options.precision = arguments[1];
  const Machine machine(options);
  const Model model = open_checkpoint(arguments[0]).load(machine.scoring, {});
  const int64_t images = std::stoll(arguments[3]);
  const int64_t versions = std::stoll(arguments[5]);
  const std::vector<std::string> lines = read_lines(arguments[2]);
  std::vector<std::string> texts(versions * 5 * images);
  for (size_t i = 0; i < texts.size(); ++i) texts[i] = lines[i % lines.size()];

  at::manual_seed(0);
  const at::Tensor image_rows = at::randn({3, images, 256});
  const at::Tensor text_rows = at::randn({2, 5 * images, 256});
  std::vector<std::pair<int64_t, int64_t>> conditions{{0, 0}, {1, 0}, {2, 1}, {2, 0}, {1, 1}};
  conditions.resize(versions == 1 ? 1 : 5);
  PairLogits pairs(3 * images);
  for (const auto& [seen, said] : conditions) {
    want_shortlists(pairs, image_rows[seen], seen * images, text_rows[said], said * 5 * images,
                    std::stoll(arguments[4]));
  }

  const std::vector<std::vector<int64_t>> batches = pairs.batches(machine.batch);
  std::optional<Stopwatch> fusing;  // from the second batch, since the first also reads the texts
  int64_t read = 0;
  double fused = 0;
  for (size_t i = 0; i < batches.size() && read < std::stoll(arguments[6]); ++i) {
    const int64_t count = std::ssize(batches[i]);
    pairs.fuse(model, batches[i], at::rand({count, 3, model.preprocessing.height, model.preprocessing.width}), texts,
               [](int64_t) {});
    if (i == 0) {
      fusing.emplace();
    } else {
      read += count;
      fused += static_cast<double>(pairs.count(batches[i]));
    }
  }
  const double seconds = fusing.value_or(Stopwatch()).seconds();
  int64_t total = 0;
  for (const std::vector<int64_t>& batch : batches) total += pairs.count(batch);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << seconds / fused << ' ' << total << ' ' << usage.ru_maxrss / 1000 << '\n';
}

}  // namespace
}  // namespace misrank

int main(int argc, char** argv) try {
  if (argc != 8) throw misrank::InputError("usage: bench_rerank MODEL PRECISION CAPTIONS IMAGES DEPTH VERSIONS READ");
  misrank::run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
