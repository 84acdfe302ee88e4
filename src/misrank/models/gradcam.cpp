#include "misrank/models/gradcam.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "misrank/nn/autograd.h"
#include "misrank/nn/watch.h"

namespace misrank {

at::Tensor gradcam(const nn::Layer& score, const at::Tensor& image) {
  const nn::Watch watch;
  const at::Tensor value = score(image.detach().requires_grad_());
  const std::vector<at::Tensor> maps = watch.seen(nn::Site::last_map);
  const at::Tensor site = maps.empty() ? watch.seen(nn::Site::attention_input).back() : maps.front();
  const auto as_grid = [&](const at::Tensor& values) {  // [rows, columns, channels]
    if (!maps.empty()) return values[0].permute({1, 2, 0});
    const at::Tensor patches = watch.seen(nn::Site::patches).front()[0];
    return values.slice(0, -patches.size(0) * patches.size(1)).view(patches.sizes());  // less any class token
  };
  const at::Tensor weights = as_grid(nn::gradients(value, {site})[0]).mean(at::IntArrayRef{0, 1});
  return (as_grid(site.detach()) * weights).sum(2).relu().cpu();
}

nn::Layer similarity_to(const Model& model, const at::Tensor& partner) {
  return [&model, partner](const at::Tensor& image) {
    const at::Tensor features = model.image_features(image, Stage::descriptor);
    return (features * partner).sum() / features.detach().norm().clamp_min(1e-12);
  };
}

WordMaps cross_attention_gradcam(const Model& model, const at::Tensor& image, const std::string& text) {
  const nn::Watch watch;
  const Fusion& fusion = *model.fusion;
  const Tokens tokens = model.tokenize(std::vector{text});
  const Fusion::Reader reader = fusion.look_at(fusion.image_states(image.detach().requires_grad_())[0]);
  const at::Tensor logit = fusion.logits(reader(fusion.text_states(tokens), tokens.sequences))[0][-1];

  const std::vector<at::Tensor> layers = watch.seen(nn::Site::cross_attention);
  const at::Tensor& attention = layers[std::max<size_t>(layers.size(), 4) - 4];
  const at::Tensor patches = watch.seen(nn::Site::patches).front();
  const at::Tensor maps = (attention.detach() * nn::gradients(logit, {attention})[0].relu())[0]
                              .mean(0)
                              .slice(1, 1)
                              .unflatten(1, {patches.size(1), patches.size(2)})
                              .cpu();
  WordMaps found{maps.mean(0), {}};
  const std::vector<std::string> pieces = model.tokenizer->word_pieces();
  const TokenIds ids = model.tokenize(text);
  // The last layer, which is the one used if it is alone, has only the first token's row.
  for (int64_t first = 1, end = 2; first < maps.size(0); first = end++) {
    std::string word = pieces[ids[first]];
    for (; end < maps.size(0) && pieces[ids[end]].starts_with("##"); ++end) word += pieces[ids[end]].substr(2);
    if (word != "[SEP]") found.words.emplace_back(word, maps.slice(0, first, end).mean(0));
  }
  return found;
}

}  // namespace misrank
