#include "misrank/models/vit.h"
#include "misrank/load/family.h"
#include "misrank/load/image_input.h"
#include "misrank/models/heads.h"

namespace misrank {
namespace {

/// `names` has the family's own names. A classifier keeps its backbone under `prefix`.
Blueprint make_vit_spec(std::string_view family, const VitConfig& vit, const ImageInput& input, const Weights& weights,
                        const std::string& prefix, WeightNames names) {
  names.replacements.insert(names.replacements.end(),
                            {{"^patches.", "^embeddings.patch_embeddings.projection."},
                             {"^class_token", "^embeddings.cls_token"},
                             {"^positions", "^embeddings.position_embeddings"},
                             {"^final_norm", "^layernorm"},
                             {"^blocks.", "^encoder.layer."},
                             {".attention.inner", ".attention.attention.{query,key,value}"},
                             {".attention.outer", ".attention.output.dense"},
                             {"^", weights.contains(prefix + "layernorm.weight") ? prefix : ""}});
  // DINOv2's classifier also reads the patches, and is left out.
  const int64_t classes =
      family == "ViT" && weights.contains("classifier.weight") ? weights.shape("classifier.weight", 2)[0] : 0;
  return {.architecture = fmt::format("{} with {} layers of width {}, class token", family, vit.transformer.layers,
                                      vit.transformer.width),
          .names = names,
          .build = [=](const nn::Parameters& parameters) {
            Model model{.image = std::make_shared<Vit>(vit, parameters), .preprocessing = input.preprocessing};
            if (classes > 0) {
              add_classifier(model, (parameters / stored_scope).affine("classifier", vit.transformer.width, classes),
                             parameters.execution());
            }
            return model;
          }};
}

Blueprint read_vit(ModelFiles& files, const Config& config, const Weights& weights) {
  const ImageInput input = read_image_processor(files, "ViT");
  const VitConfig vit{.transformer = read_transformer(config, {}),
                      .patch = config.size("patch_size", 16),
                      .trained_size = config.size("image_size", 224)};
  return make_vit_spec("ViT", fit_patches(vit, input, config), input, weights, "vit.",
                       {{{".attention.norm", ".layernorm_before"},
                         {".mlp.norm", ".layernorm_after"},
                         {".mlp.inner", ".intermediate.dense"},
                         {".mlp.outer", ".output.dense"}}});
}

Blueprint read_dinov2(ModelFiles& files, const Config& config, const Weights& weights) {
  config.require("use_swiglu_ffn", false);
  const ImageInput input = read_image_processor(files, "Bit");
  VitConfig vit{.transformer = read_transformer(config, {.epsilon = 1e-6, .gains = true}),
                .patch = config.size("patch_size", 14),
                .trained_size = config.size("image_size", 224)};
  vit.transformer.hidden = vit.transformer.width * config.size("mlp_ratio", 4, 64);
  return make_vit_spec("DINOv2", fit_patches(vit, input, config), input, weights, "dinov2.",
                       {{{".attention.norm", ".norm1"},
                         {".attention.gain", ".layer_scale1.lambda1"},
                         {".mlp.norm", ".norm2"},
                         {".mlp.gain", ".layer_scale2.lambda1"},
                         {".mlp.inner", ".mlp.fc1"},
                         {".mlp.outer", ".mlp.fc2"}}});
}

}  // namespace

Family vit_family() { return {"ViT", "vit", "images and class scores", "google/vit-base-patch16-224", read_vit}; }

Family dinov2_family() { return {"DINOv2 (small to large)", "dinov2", "images", "facebook/dinov2-small", read_dinov2}; }

}  // namespace misrank
