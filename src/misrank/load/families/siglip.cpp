#include "misrank/models/siglip.h"
#include "misrank/load/family.h"
#include "misrank/load/image_input.h"
#include "misrank/load/tokenizer_files.h"
#include "misrank/models/last_token_text.h"
#include "misrank/text/sentencepiece.h"

namespace misrank {
namespace {

std::shared_ptr<Tokenizer> read_pieces(ModelFiles& files, bool second) {
  if (!second) return make_sentencepiece(files.require("spiece.model"));
  if (const auto model = files.find("tokenizer.model")) return make_sentencepiece(*model);
  TokenizerFile file = read_bpe_files(files);
  return make_character_bpe(std::move(file.vocabulary), file.merges);
}

std::shared_ptr<Tokenizer> read_tokenizer(ModelFiles& files, int64_t length, bool second) {
  const std::shared_ptr<Tokenizer> pieces = read_pieces(files, second);
  return make_siglip_tokenizer(pieces, {.length = length,
                                        .end = pieces->id(second ? "<eos>" : "</s>"),
                                        .padding = pieces->id(second ? "<pad>" : "</s>"),
                                        .drop_punctuation = !second});
}

Blueprint read_siglip(ModelFiles& files, const Config& config, const Weights& /*weights*/) {
  const TransformerConfig usual{.activation = nn::Activation::gelu_tanh, .epsilon = 1e-6};
  const Config vision = config.section("vision_config");
  vision.require("vision_use_head", true);
  const ImageInput input = read_image_processor(files, "Siglip");
  const VitConfig image = fit_patches({.transformer = read_transformer(vision, usual),
                                       .patch = vision.size("patch_size", 16),
                                       .trained_size = vision.size("image_size", 224)},
                                      input, vision);

  const Config words = config.section("text_config");
  const TextConfig text{read_transformer(words, usual), words.size("vocab_size", 32000),
                        words.size("max_position_embeddings", 64)};
  const int64_t outputs = words.size("projection_size", text.transformer.width);
  if (outputs != image.transformer.width) throw words.invalid("projection_size", "the image tower's width");
  // The two generations share a model_type, and differ in their tokenizers.
  const std::string kind = files.config("tokenizer_config.json").text("tokenizer_class", "SiglipTokenizer");
  const bool second = !kind.starts_with("SiglipTokenizer");
  const auto tokenizer = fitted(read_tokenizer(files, text.positions, second), files, text.vocabulary);

  return {
      .architecture = fmt::format("{} with {} layers of width {}, attention pooling; text in lower case, {} tokens",
                                  second ? "SigLIP 2" : "SigLIP", image.transformer.layers, outputs, text.positions),
      .names = {{{"^image.", "vision_model."},
                 {"^text.", "text_model."},
                 {".patches.", ".embeddings.patch_embedding."},
                 {".positions", ".embeddings.position_embedding.weight"},
                 {".tokens", ".embeddings.token_embedding.weight"},
                 {"vision_model.final_norm", "vision_model.post_layernorm"},
                 {".final_norm", ".final_layer_norm"},
                 {".projection.", ".head."},
                 {".blocks.", ".encoder.layers."},
                 {".attention.norm", ".layer_norm1"},
                 {".attention.inner", ".self_attn.{q,k,v}_proj"},
                 {".attention.outer", ".self_attn.out_proj"},
                 {".pool.inner.", ".head.attention.in_proj_"},
                 {".pool.outer", ".head.attention.out_proj"},
                 {".pool.mlp.norm", ".head.layernorm"},
                 {".pool.", ".head."},
                 {".mlp.norm", ".layer_norm2"},
                 {".mlp.inner", ".mlp.fc1"},
                 {".mlp.outer", ".mlp.fc2"}}},
      .build =
          [=](const nn::Parameters&) { return Model{.tokenizer = tokenizer, .preprocessing = input.preprocessing}; },
      .image_tower = std::bind_front(make_siglip_image, image),
      .text_tower = std::bind_front(make_last_token_text, text, outputs, true)};
}

}  // namespace

Family siglip_family() {
  return {"SigLIP and SigLIP 2 (fixed resolution)", "siglip", "images and text",
          "google/siglip-base-patch16-224, google/siglip2-base-patch16-224", read_siglip};
}

}  // namespace misrank
