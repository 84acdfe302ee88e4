#pragma once

#include "misrank/base/device.h"
#include "misrank/load/model_source.h"
#include "misrank/runs/encode/image_stream.h"
#include "misrank/runs/setup/machine.h"

namespace misrank {

/// Embeds images and texts at scoring precision, in bounded memory. Embeddings are unit rows, on the CPU. The model is
/// loaded only if something is not in the cache.
class Encoder {
 public:
  enum class Output : uint8_t { embeddings, class_scores };

  Encoder(const ModelSource& source, const Machine& machine);

  /// With at least those towers.
  const Model& model(Towers towers = {});

  at::Tensor clean_images(const std::vector<Item>& items, Output output = Output::embeddings);
  at::Tensor clean_captions(const Dataset& dataset);

  /// A file's hash must cover what `prepare` does to it, since everything here goes through the cache.
  at::Tensor images(const std::vector<Item>& files, const Prepare& prepare, Output output = Output::embeddings);
  at::Tensor texts(const std::vector<std::string>& texts);
  /// `measure` gives a row for each text of a batch. `what` names those rows, and only those.
  using Measure = std::function<at::Tensor(const Model&, const std::vector<std::string>&)>;
  at::Tensor measure_texts(const std::string& what, const std::vector<std::string>& texts, const Measure& measure);

 private:
  /// Encodes a range, and hands over each batch's rows with their places.
  using Deliver = std::function<void(const at::Tensor& places, const at::Tensor& rows)>;
  using Encode = std::function<void(int64_t begin, int64_t end, const Deliver&)>;

  Encode image_encoder(const std::vector<Item>& items, const Prepare& prepare, Output output);
  Encode text_encoder(const std::vector<std::string>& texts, const Measure& measure);
  /// `hashes` has one for each row. A team shares the work out.
  at::Tensor encode_all(const std::string& what, const Encode& encode, const std::vector<std::string>& hashes);

  /// The same, once for a command.
  at::Tensor encode_clean(const std::string& what, const Encode& encode, const std::vector<std::string>& hashes);

  const ModelSource& source_;
  const Machine& machine_;
  std::optional<Model> model_;
  ShrinkingParts image_parts_;
  ShrinkingParts text_parts_;
};

}  // namespace misrank
