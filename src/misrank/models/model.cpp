#include "misrank/models/model.h"

#include <ATen/ATen.h>

#include "misrank/base/error.h"

namespace misrank {
namespace {

at::Tensor finite(at::Tensor rows, const std::string& model, std::string_view what = "an embedding") {
  if (!rows.detach().norm(2, 1).isfinite().all().item<bool>()) {
    throw InputError("{} gave {} that is not finite. Check its weights, or try --precision fp32.", model, what);
  }
  return rows;
}

}  // namespace

at::Tensor unit_rows(const at::Tensor& rows) { return rows / rows.norm(2, 1, true).clamp_min(1e-12); }

Tokens::Tokens(const std::vector<TokenIds>& texts) {
  TokenIds joined;
  for (const TokenIds& text : texts) {
    joined.insert(joined.end(), text.begin(), text.end());
    sequences.append(std::ssize(text));
  }
  ids = at::tensor(joined);
}

TokenIds Model::tokenize(const std::string& sentence) const {
  TokenIds ids = tokenizer->encode(sentence);
  if (start_token) ids.insert(ids.begin(), *start_token);
  return ids;
}

Tokens Model::tokenize(const std::vector<std::string>& texts) const {
  std::vector<TokenIds> ids;
  ids.reserve(texts.size());
  for (const std::string& sentence : texts) ids.push_back(tokenize(sentence));
  return Tokens(ids);
}

const ImageTower& Model::tower(Stage stage) const {
  if (image == nullptr) throw InputError("{} has no image tower. Use an image or image-text model.", name);
  if (stage == Stage::pooled && pooled) return *pooled;
  return stage != Stage::scored && descriptor ? *descriptor : *image;
}

at::Tensor Model::image_features(const at::Tensor& images, Stage stage, const nn::Layer& view) const {
  const ImageTower& reader = tower(stage);
  preprocessing.check(images, name);
  return finite(reader.features(view ? view(images) : images), name);
}

at::Tensor Model::encode_image(const at::Tensor& images) const {
  return unit_rows(image_features(images, Stage::scored));
}

at::Tensor Model::classify(const at::Tensor& images) const {
  const at::Tensor scores = classify_by_head(images);
  return scores.size(1) == 1 ? scores.squeeze(1) : scores.sum(1);
}

at::Tensor Model::classify_by_head(const at::Tensor& images) const {
  if (!class_scores) throw InputError("{} gives no class scores. Wrap a classifier with class_scores=.", name);
  preprocessing.check(images, name);
  const at::Tensor scores = finite(class_scores(images), name, "a class score");
  return scores.dim() == 2 ? scores.unsqueeze(1) : scores;
}

at::Tensor Model::encode_text(const std::vector<std::string>& texts) const {
  if (!reads_text()) throw InputError("{} has no text tower. Use an image-text model.", name);
  if (texts.empty()) throw InputError("There are no texts to encode. Give at least one.");
  if (text_features) return unit_rows(finite(text_features(texts), name));
  const Tokens tokens = tokenize(texts);
  return encode_vectors(text->embedding()(tokens.ids), tokens.sequences);
}

at::Tensor Model::encode_vectors(const at::Tensor& vectors, const nn::Sequences& sequences) const {
  return unit_rows(finite(text->features(vectors, sequences), name));
}

}  // namespace misrank
