#pragma once

#include <functional>
#include <map>
#include <string>

#include "misrank/base/side.h"
#include "misrank/load/towers.h"
#include "misrank/models/model.h"

namespace misrank {

struct StoredEmbeddings;

/// A model that has been checked, and can be loaded when it is needed.
struct ModelSource {
  std::string name;
  std::string own_name;  // that a Python model was given in its own code, if it is known here by its file
  std::string commit;
  std::string hash;      // the same for the same model under any name
  std::string pipeline;  // the preprocessing and the architecture, in words
  Preprocessing preprocessing;
  bool reads_images = false;
  bool reads_text = false;
  bool predicts_next_token = false;
  bool predicts_masked_words = false;
  int64_t classes = 0;  // that it scores
  bool convolutional = false;
  bool fuses = false;
  bool judges_entailment = false;
  Reranking reranking;
  /// The user's own code. It has its own precision, hides its tokens, and is never cached, as its weights are unseen.
  bool wrapped = false;
  /// The one of those functions that gave two results for one input, if any did.
  std::string random_function;

  std::shared_ptr<const Tokenizer> tokenizer;                      // null if it is hidden
  std::map<Side, std::shared_ptr<const StoredEmbeddings>> stored;  // from --gallery-embeddings

  std::function<Model(const nn::Execution&, Towers)> load;
  /// Throws unless the embedding of an image, or its class scores, have a gradient.
  std::function<void(bool of_class_scores)> require_gradients = [](bool) {};
};

/// What the pipeline of a `wrapped` model ends with.
constexpr const char* wrapped_architecture = "a Python model";

/// What can be told from a model's parts.
ModelSource outline(const Model& model, const std::string& architecture);

}  // namespace misrank
