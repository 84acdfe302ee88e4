#pragma once

// What attacks and scorers see of a model.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "misrank/models/preprocessing.h"
#include "misrank/models/tokenizer.h"
#include "misrank/nn/layers.h"

namespace misrank {

class ImageTower {
 public:
  virtual ~ImageTower() = default;
  /// Float [items, 3, height, width] in [0, 1], to raw features [items, width].
  virtual at::Tensor features(const at::Tensor& images) const = 0;
  /// Whether the network also works at other sizes than the model's input.
  virtual bool reads_any_size() const { return false; }
};

/// A network that reads token vectors, so that mixtures of tokens can stand in for tokens.
class TokenReader {
 public:
  virtual ~TokenReader() = default;
  virtual const nn::Embedding& embedding() const = 0;
};

class TextTower : public TokenReader {
 public:
  /// Token vectors [tokens, width] to raw features [sequences, width].
  virtual at::Tensor features(const at::Tensor& vectors, const nn::Sequences& sequences) const = 0;
};

class LanguageModel : public TokenReader {
 public:
  /// Token vectors [tokens, width] to the last layer's states [tokens, width].
  virtual at::Tensor states(const at::Tensor& vectors, const nn::Sequences& sequences) const = 0;
  /// States to [tokens, vocabulary]: for the next token if the model is causal, and otherwise for the same token.
  virtual at::Tensor logits(const at::Tensor& states) const = 0;
  virtual bool causal() const = 0;
};

/// The part of a model that reads an image and a text together.
class Fusion {
 public:
  enum class Head : uint8_t { matching, entailment };
  /// Fuses one image with any number of texts, given as their `text_states`, to [texts, width].
  using Reader = std::function<at::Tensor(const at::Tensor& text_states, const nn::Sequences& sequences)>;

  virtual ~Fusion() = default;
  virtual Head head() const = 0;
  /// Whether an image's states are as wide as a text's.
  virtual bool has_one_width() const = 0;
  /// Images to [items, tokens, width].
  virtual at::Tensor image_states(const at::Tensor& images) const = 0;
  /// [tokens, width]: as far as the texts can be read without an image.
  virtual at::Tensor text_states(const Tokens& tokens) const = 0;
  /// [texts, width]: the text tower's output before any projection.
  virtual at::Tensor text_summaries(const Tokens& tokens) const = 0;
  /// From one image's states, whose keys and values are computed here, once.
  virtual Reader look_at(const at::Tensor& image_states) const = 0;
  /// Fused states to [texts, 1] for matching, or [texts, 3]: contradiction, neutral and entailment.
  virtual at::Tensor logits(const at::Tensor& fused) const = 0;
  /// Fused states to [texts]: the probability of a match, or of entailment.
  virtual at::Tensor probabilities(const at::Tensor& fused) const = 0;
};

/// How a matching head reorders a search.
struct Reranking {
  int64_t depth = 0;  // the results that it reads; 0 for none
  bool adds_cosine = false;
};

/// The scales at which a model reads an image, and the power of the mean that fuses them.
struct Pyramid {
  std::vector<double> scales{1};
  double power = 1;
};

/// Where in a model's pipeline an image's features are taken.
enum class Stage : uint8_t {
  pooled,      // before any head
  descriptor,  // of one view: with no mirrored copy, other scales or learned whitening
  scored
};

/// The parts that a model lacks are null.
struct Model {
  std::string name = {};
  std::shared_ptr<const ImageTower> image = {};
  std::shared_ptr<const TextTower> text = {};
  std::shared_ptr<const LanguageModel> language = {};
  std::shared_ptr<const Tokenizer> tokenizer = {};
  Preprocessing preprocessing = {};
  /// Put before a causal model's tokens, so that it predicts the first one too.
  std::optional<int64_t> start_token = {};

  /// Raw features of whole texts, for a model whose tokens are out of reach. It stands in for `text`.
  std::function<at::Tensor(const std::vector<std::string>&)> text_features = {};
  /// Images to logits: [items, classes], or [items, heads, classes].
  std::function<at::Tensor(const at::Tensor&)> class_scores = {};
  std::shared_ptr<const Fusion> fusion = {};
  Reranking reranking = {};
  /// The earlier stages of `image`, where they differ from the next.
  std::shared_ptr<const ImageTower> pooled = {};
  std::shared_ptr<const ImageTower> descriptor = {};
  Pyramid pyramid = {};
  /// The two halves of `class_scores`, between which training drops features out.
  std::shared_ptr<const ImageTower> classified = {};
  nn::Layer classifier = {};
  int64_t classes = 0;
  /// Where it reads images and gives its results. Token ids may be anywhere.
  c10::Device device = c10::kCPU;

  const ImageTower& tower(Stage stage) const;

  bool reads_text() const { return text != nullptr || text_features != nullptr; }

  TokenIds tokenize(const std::string& sentence) const;
  Tokens tokenize(const std::vector<std::string>& texts) const;

  /// These give unit rows, and throw if any value is not finite.
  at::Tensor encode_image(const at::Tensor& images) const;
  at::Tensor encode_text(const std::vector<std::string>& texts) const;
  at::Tensor encode_vectors(const at::Tensor& vectors, const nn::Sequences& sequences) const;
  /// [items, heads, classes], and its sum over the heads.
  at::Tensor classify_by_head(const at::Tensor& images) const;
  at::Tensor classify(const at::Tensor& images) const;
  /// Raw, and finite. A `view` of the checked images may change their size, if the tower reads any.
  at::Tensor image_features(const at::Tensor& images, Stage stage, const nn::Layer& view = {}) const;
};

/// Divides by the length along the second dimension.
at::Tensor unit_rows(const at::Tensor& rows);

}  // namespace misrank
