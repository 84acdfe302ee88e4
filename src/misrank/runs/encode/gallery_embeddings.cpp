#include "misrank/runs/encode/gallery_embeddings.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <numeric>

#include "misrank/base/progress.h"
#include "misrank/data/tasks.h"
#include "misrank/io/safetensors.h"
#include "misrank/load/stored_embeddings.h"
#include "misrank/runs/setup/open_models.h"
#include "misrank/text/unicode.h"

namespace misrank {
namespace {

constexpr int64_t sample_size = 16;

std::map<Side, MatrixFile> open_matrices(const fs::path& path, const Dataset& dataset) {
  const std::string extension = to_lower(path.extension().string());
  if (extension == ".npy") return {{Side::images, MatrixFile::open_npy(path)}};
  if (extension != ".safetensors")
    throw InputError("--gallery-embeddings {}: expected a .safetensors file from `misrank embed`, or a .npy file.",
                     path.string());
  const SafetensorsFile file(path);
  std::map<Side, MatrixFile> found;
  if (file.contains("images")) found.emplace(Side::images, file.matrix("images"));
  if (file.contains("captions") && dataset.has_captions()) found.emplace(Side::captions, file.matrix("captions"));
  if (found.empty()) throw InputError("{}: has no tensor named images. Write it with `misrank embed`.", path.string());
  // A sample would miss one changed image.
  if (!file.metadata("data_hash").empty() && file.metadata("data_hash") != dataset.hash()) {
    throw InputError("{}: was made from other images, captions or labels than this data has. Embed the data again.",
                     path.string());
  }
  return found;
}

/// What the file's first rows may be: all the data's, or a separate gallery's alone.
std::vector<std::vector<int64_t>> listings(const Dataset& dataset, Side side) {
  std::vector<int64_t> all(side == Side::images ? std::ssize(dataset.items) : dataset.caption_starts().back());
  std::iota(all.begin(), all.end(), 0);
  if (side == Side::captions || gallery_items(dataset) == all) return {all};
  return {all, gallery_items(dataset)};
}

/// Why the file's first rows are not the model's embeddings of those `listed`, or nothing.
std::string mismatch(const StoredEmbeddings& stored, const std::vector<int64_t>& listed, Encoder& encoder,
                     const Dataset& dataset, Side side) {
  if (stored.distractors() < 0) return fmt::format("it has {} rows for {} items", stored.file.rows(), stored.listed);
  const int64_t count = std::min(sample_size, stored.listed);
  const std::vector<std::string> captions = side == Side::captions ? dataset.captions() : std::vector<std::string>();
  std::vector<int64_t> rows;
  std::vector<Item> images;
  std::vector<std::string> texts;
  for (int64_t i = 0; i < count; ++i) {
    rows.push_back(i * (stored.listed - 1) / std::max<int64_t>(count - 1, 1));
    side == Side::images ? images.push_back(dataset.items[listed[rows.back()]])
                         : texts.push_back(captions[listed[rows.back()]]);
  }
  const at::Tensor fresh = side == Side::images ? encoder.clean_images(images) : encoder.texts(texts);
  if (fresh.size(1) != stored.file.width())
    return fmt::format("its rows have width {}, not {}", stored.file.width(), fresh.size(1));
  // Some models put everything close together, so a row must also be far nearer its own item than the others.
  const at::Tensor cosines = stored.read(rows).mm(fresh.t());
  const double least = std::max(0.99, 1 - std::max((1 - fresh.mm(fresh.t()).mean().item<double>()) / 10, 1e-5));
  const auto worst = cosines.diagonal().argmin().item<int64_t>();
  const auto cosine = cosines[worst][worst].item<double>();
  return cosine >= least ? ""
                         : fmt::format("its row {} has a cosine of {:.4f} to that item, and needs {:.4f}", rows[worst],
                                       cosine, least);
}

/// Returns why it cannot, or nothing.
std::string attach(const std::map<Side, MatrixFile>& matrices, ModelSource& model, const Dataset& dataset,
                   const Machine& machine) {
  if (!model.stored.empty()) return "it has a file already";
  Encoder encoder(model, machine);
  decltype(model.stored) found;
  for (const auto& [side, matrix] : matrices) {
    std::string reason;
    const std::vector<std::vector<int64_t>> options = listings(dataset, side);
    for (const std::vector<int64_t>& listed : options) {
      StoredEmbeddings stored{matrix, std::vector<int64_t>(options[0].size(), -1), std::ssize(listed)};
      reason = mismatch(stored, listed, encoder, dataset, side);
      if (!reason.empty()) continue;
      if (stored.distractors() > 0 && model.reranking.depth > 0 && dataset.has_captions())
        return "it re-ranks, which needs more of a distractor than its embedding";
      for (int64_t row = 0; row < stored.listed; ++row) stored.places[listed[row]] = row;
      notice(fmt::format("{}: {} has its embeddings of {} items, and {} distractors.", model.name, matrix.what(),
                         stored.listed, stored.distractors()));
      found[side] = std::make_shared<const StoredEmbeddings>(std::move(stored));
      break;
    }
    if (!reason.empty()) return reason;
  }
  model.stored = found;
  return {};
}

}  // namespace

void attach_embeddings(const Options& options, const Dataset& dataset, const Machine& machine,
                       const std::vector<std::vector<ModelSource>*>& models) {
  for (const std::string& path : options.gallery_embeddings) {
    if (!dataset.has_gallery()) throw IdleOption("--gallery-embeddings", "this task has no gallery");
    const std::map<Side, MatrixFile> matrices = open_matrices(path, dataset);
    std::vector<std::string> reasons;
    bool attached = false;
    for (std::vector<ModelSource>* some : models) {
      for (ModelSource& model : *some) {
        if (attached || !can_score(model, dataset)) continue;
        const std::string reason = attach(matrices, model, dataset, machine);
        attached = reason.empty();
        reasons.push_back(fmt::format("For {}, {}.", model.name, reason));
      }
    }
    if (!attached) {
      throw InputError("--gallery-embeddings {}: does not match. {} Embed this data, in its order, with that model.",
                       path, fmt::join(reasons, " "));
    }
  }
}

Document describe_embeddings(const Options& options, const Machine& machine) {
  Document files;
  for (const std::string& path : options.gallery_embeddings) {
    std::string& hash = machine.file_hashes[path];
    if (hash.empty()) hash = hash_file(path);
    files.push_back("a file with hash " + hash);
  }
  return files;
}

}  // namespace misrank
