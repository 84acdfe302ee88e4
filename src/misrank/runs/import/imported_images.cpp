#include "misrank/runs/import/imported_images.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "misrank/base/error.h"
#include "misrank/io/image.h"

namespace misrank {
namespace {

std::vector<fs::path> images_in(const char* option, const fs::path& root) {
  if (!fs::is_directory(root))
    throw InputError("{} {}: there is no such folder. Check the path.", option, root.string());
  return images_among(find_files(root));
}

/// Whether `canvas` could be a resize of `original`, or of its centre. Other photos' thumbnails differ far more.
bool shows(const at::Tensor& canvas, const at::Tensor& original) {
  const auto thumbnail = [](const at::Tensor& image) { return Preprocessing{8, 8, 0, 8, 8}(image).to(at::kFloat); };
  const auto resembles = [&](const at::Tensor& part) {
    return (thumbnail(part) - thumbnail(canvas)).abs().mean().item<double>() < 12;
  };
  const double fitting =
      std::min(double(original.size(1)) / double(canvas.size(1)), double(original.size(2)) / double(canvas.size(2)));
  return resembles(original) || std::ranges::any_of(std::array{1.0, 0.95, 0.875}, [&](double share) {
           at::Tensor centre = original;
           for (const int64_t axis : {1, 2}) {
             const int64_t length =
                 std::clamp<int64_t>(std::lround(share * fitting * double(canvas.size(axis))), 1, original.size(axis));
             centre = centre.narrow(axis, (original.size(axis) - length) / 2, length);
           }
           return resembles(centre);
         });
}

}  // namespace

ImportedImages::Folder::Folder(const char* option, fs::path root, const Dataset& dataset)
    : root_(std::move(root)), names_(images_in(option, root_)), index_(names_, dataset), dataset_(dataset) {}

fs::path ImportedImages::Folder::file_for(int64_t item) const {
  if (const auto found = index_.find(item)) return root_ / names_[*found];
  throw InputError("{}: has no file for {}. Add it, or choose the queries with --limit or --sample.", root_.string(),
                   dataset_.items[item].image);
}

ImportedImages::ImportedImages(const Options& options, const Job& job) : job_(job) {
  if (options.attacked) attacked_.emplace("--attacked", *options.attacked, job.dataset);
  if (options.clean) clean_.emplace("--clean", *options.clean, job.dataset);
}

std::pair<at::Tensor, at::Tensor> ImportedImages::of(int64_t item, const at::Tensor& pixels) const {
  const auto original = [&] { return pixels.defined() ? pixels : job_.dataset.items[item].read(); };
  const auto on_canvas = [&] {
    return job_.surrogates.empty() ? original() : job_.surrogates[0].preprocessing.exactly(original());
  };
  if (!attacked_) {
    const at::Tensor canvas = on_canvas();
    return {canvas, canvas};
  }
  const fs::path file = attacked_->file_for(item);
  const at::Tensor attacked = read_image(file);
  at::Tensor clean = clean_ ? read_image(clean_->file_for(item)) : on_canvas();
  if (!clean_ && clean.sizes() != attacked.sizes()) clean = original();
  if (clean.sizes() != attacked.sizes()) {
    throw InputError(
        "{}: is {}x{}, and its clean image is {}x{}. Name the model that it was resized for with --model, or the "
        "tool's clean images with --clean.",
        file.string(), attacked.size(2), attacked.size(1), clean.size(2), clean.size(1));
  }
  if (clean_ && !shows(clean, original())) {
    throw InputError("{}: does not show {}. Name the files as the originals, or number them by item from 0.",
                     clean_->file_for(item).string(), job_.dataset.items[item].image);
  }
  const int64_t change = largest_change(clean, attacked);
  if (change > job_.plan.budget.levels) {
    throw InputError(
        "{}: a pixel changed by {} grey levels, and the budget is {}. Raise --eps or, if the tool resized it "
        "differently, give --clean.",
        file.string(), change, job_.plan.budget.levels);
  }
  return {clean, attacked};
}

}  // namespace misrank
