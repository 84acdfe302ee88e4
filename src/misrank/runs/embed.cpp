#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "misrank/io/safetensors.h"
#include "misrank/runs/commands.h"
#include "misrank/runs/encode/encoder.h"
#include "misrank/runs/setup/open_data.h"
#include "misrank/runs/setup/open_models.h"
#include "misrank/runs/setup/output.h"

namespace misrank {
namespace {

void check_output(const Options& options) {
  if (fs::path(options.out).extension() != ".safetensors" || fs::is_directory(options.out)) {
    throw InputError("--out {}: expected the name of a .safetensors file.", options.out);
  }
  check_new_file(options);
}

}  // namespace

std::string embed(const Options& options) {
  const Machine machine(options);
  const fs::path out = options.out;
  if (!options.helps) check_output(options);
  Dataset dataset = open_dataset(options);
  check_images(dataset);
  const ModelSource model = open_model(options.models.at(0), options);
  check_precision(options, {model});
  const bool captions = model.reads_text && dataset.has_captions();
  if (!model.reads_images && !captions) {
    throw InputError("{} can embed nothing in this data. Use an image model, or a text model with captions.",
                     model.name);
  }
  fs::create_directories(fs::absolute(out).parent_path());
  {
    const AtomicFile writable(out);
  }

  Encoder encoder(model, machine);
  std::map<std::string, at::Tensor> tensors;
  if (model.reads_images) tensors["images"] = encoder.clean_images(dataset.items);
  if (captions) tensors["captions"] = encoder.clean_captions(dataset);
  if (options.helps) return {};
  write_safetensors(out, tensors,
                    {{"model", model.name},
                     {"model_hash", model.hash},
                     {"data_hash", dataset.hash()},
                     {"precision", machine.scoring_precision(model)}});

  std::vector<std::string> parts;
  parts.reserve(tensors.size());
  for (const auto& [name, rows] : tensors) parts.push_back(fmt::format("{} {}", name, rows.sizes().vec()));
  return fmt::format("Wrote {} to {}.", fmt::join(parts, " and "), out.string());
}

}  // namespace misrank
