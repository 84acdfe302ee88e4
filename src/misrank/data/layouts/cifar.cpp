// CIFAR-10's batches: the binary version, or the pickles that torchvision downloads.

#include <ATen/ATen.h>

#include <algorithm>

#include "misrank/base/error.h"
#include "misrank/data/dataset.h"
#include "misrank/io/pickled_data.h"
#include "misrank/io/safetensors.h"

namespace misrank {
namespace {

constexpr int64_t side = 32;
constexpr int64_t image_size = 3 * side * side;

bool is_batch(const fs::path& path, std::string_view start) {
  return path.filename().string().starts_with(start) && (path.extension() == ".bin" || !path.has_extension()) &&
         fs::is_regular_file(path);
}

std::vector<fs::path> batches_in(const fs::path& root, std::string_view start) {
  std::vector<fs::path> files;
  for (const fs::path& folder : {root, root / "cifar-10-batches-bin", root / "cifar-10-batches-py"}) {
    if (!files.empty() || !fs::is_directory(folder)) continue;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      if (is_batch(entry.path(), start)) files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

/// Labels [images], and uint8 [images, image_size].
std::pair<at::Tensor, at::Tensor> read_batch(const fs::path& file) {
  if (fs::file_size(file) > 2'000'000'000) throw PickleError("it is over 2 GB");
  std::string bytes = read_file(file);
  if (file.extension() == ".bin") {
    if (bytes.empty() || bytes.size() % (image_size + 1) != 0) {
      throw PickleError("it is not made of records of 3073 bytes");
    }
    const at::Tensor records =
        at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte).clone().view({-1, image_size + 1});
    return {records.select(1, 0), records.slice(1, 1)};
  }
  Unpickler pickles(bytes);
  std::vector<int64_t> labels;
  at::Tensor images;
  for (const auto& [key, value] : pickles.next().entries) {
    const std::string& name = key->kind == Pickled::Kind::object ? key->at(0).text : key->text;  // bytes, from Python 3
    if (name == "data") images = numpy_array(*value);
    if (name != "labels") continue;
    for (const Pickled* label : value->items) labels.push_back(label->as_integer());
  }
  if (!images.defined() || images.scalar_type() != at::kByte ||
      images.sizes() != at::IntArrayRef{std::ssize(labels), image_size}) {
    throw PickleError("it lacks labels, or data of 3072 bytes for each");
  }
  return {at::tensor(labels), images.contiguous()};
}

void add_batch(const fs::path& file, Dataset& dataset) try {
  const auto [labels, images] = read_batch(file);
  for (int64_t i = 0; i < labels.size(0); ++i) {
    const auto label = labels[i].item<int64_t>();
    if (label < 0 || label >= std::ssize(dataset.classes)) {
      throw PickleError(fmt::format("image {} has the label {}", i, label));
    }
    const at::Tensor image = images[i].view({3, side, side});
    dataset.items.push_back({.image = fmt::format("{}#{}", fs::absolute(file).lexically_normal().string(), i),
                             .label = std::to_string(label),
                             .hash = hash_values(image),
                             .pixel_hash = hash_pixels(image),
                             .pixels = [image] { return at::Tensor(image); }});
  }
} catch (const PickleError& error) {
  throw InputError("{}: is not a whole batch of CIFAR-10 ({}). Download it again.", file.string(), error.what());
}

Dataset read_cifar(const DataSource& source) {
  Dataset dataset{
      .description = {},
      .items = {},
      .kind = source.protocol == "classes" ? Dataset::Kind::retrieval : Dataset::Kind::classification,
      .classes = {"airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"}};
  std::vector<fs::path> files;
  std::string note;
  if (fs::is_directory(source.path)) {
    const std::string split = source.split_among({"test", "train"});
    files = batches_in(source.path, split == "test" ? "test_batch" : "data_batch");
    if (files.empty()) {
      throw InputError("{}: has no batches of the {} split. Add them, or use another --split.", source.path.string(),
                       split);
    }
    note = fmt::format(" (split: {})", split);
  } else if (source.split) {
    throw IdleOption("--split", "--data is one batch");
  } else {
    files.push_back(source.path);
  }
  for (const fs::path& file : files) add_batch(file, dataset);
  dataset.description = (source.protocol == "classes" ? describe_classes(dataset.items)
                                                      : fmt::format("{} images to classify", dataset.items.size())) +
                        note;
  return dataset;
}

bool matches_cifar(const DataSource& source) {
  return (fs::is_regular_file(source.path) && source.path.extension() == ".bin") ||
         std::ranges::any_of(std::array{"test_batch", "data_batch"}, [&](const char* start) {
           return is_batch(source.path, start) || !batches_in(source.path, start).empty();
         });
}

}  // namespace

Layout cifar_layout() {
  return {.name = "CIFAR-10",
          .looks_like = "test_batch.bin or test_batch, or a folder of such batches; --split test or train",
          .task = "classification",
          .protocols = {"cifar10", "classes"},
          .takes_split = true,
          .matches = matches_cifar,
          .read = read_cifar};
}

}  // namespace misrank
