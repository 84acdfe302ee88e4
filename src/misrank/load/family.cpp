#include "misrank/load/family.h"

#include <algorithm>
#include <cmath>

namespace misrank {

// Each is defined in families/.
Family siglip_family();
Family clip_family();
Family open_clip_family();
Family bare_clip_family();
Family blip_family();
Family bare_blip_family();
Family albef_family();
Family tcl_family();
Family vit_family();
Family dinov2_family();
Family resnet_family();
Family timm_resnet_family();
Family torchvision_family();
Family ft_net_family();
Family pcb_family();
Family cirtorch_family();
Family cifar_family();
Family bert_family();
Family gpt2_family();

const std::vector<Family>& model_families() {
  static const std::vector<Family> families{
      siglip_family(),    clip_family(),        open_clip_family(),   bare_clip_family(), blip_family(),
      bare_blip_family(), albef_family(),       tcl_family(),         vit_family(),       dinov2_family(),
      resnet_family(),    timm_resnet_family(), torchvision_family(), ft_net_family(),    pcb_family(),
      cirtorch_family(),  cifar_family(),       bert_family(),        gpt2_family()};
  return families;
}

nn::Activation read_activation(const Config& config, const std::string& key, nn::Activation fallback) {
  if (!config.has(key)) return fallback;
  const std::string name = config.text(key);
  if (name == "gelu") return nn::Activation::gelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") return nn::Activation::gelu_tanh;
  if (name == "quick_gelu") return nn::Activation::quick_gelu;
  throw config.invalid(key, "gelu, quick_gelu, gelu_new or gelu_pytorch_tanh");
}

int64_t read_heads(const Config& config, const std::string& key, int64_t fallback, int64_t width) {
  const int64_t heads = config.size(key, fallback);
  if (width % heads != 0) throw config.invalid(key, fmt::format("a divisor of the width, {}", width));
  return heads;
}

TransformerConfig read_transformer(const Config& config, TransformerConfig defaults) {
  defaults.width = config.size("hidden_size", defaults.width);
  defaults.layers = config.size("num_hidden_layers", defaults.layers);
  defaults.heads = read_heads(config, "num_attention_heads", defaults.heads, defaults.width);
  defaults.hidden = config.size("intermediate_size", defaults.hidden);
  defaults.activation = read_activation(config, "hidden_act", defaults.activation);
  defaults.epsilon = config.get("layer_norm_eps", defaults.epsilon);
  defaults.qkv_bias = config.get("qkv_bias", true);
  return defaults;
}

int64_t grid_side(int64_t positions) { return std::max<int64_t>(1, std::lround(std::sqrt(positions - 1))); }

}  // namespace misrank
