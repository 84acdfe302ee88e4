#include "misrank/models/gpt2.h"

#include "misrank/load/family.h"
#include "misrank/load/tokenizer_files.h"

namespace misrank {
namespace {

Blueprint read_gpt2(ModelFiles& files, const Config& config, const Weights& weights) {
  config.require("scale_attn_weights", true);
  config.require("scale_attn_by_inverse_layer_idx", false);
  const int64_t width = config.size("n_embd", 768);
  const TextConfig text{
      .transformer = {.width = width,
                      .layers = config.size("n_layer", 12),
                      .heads = read_heads(config, "n_head", 12, width),
                      .hidden = config.size("n_inner", 4 * width),
                      .activation = read_activation(config, "activation_function", nn::Activation::gelu_tanh),
                      .epsilon = config.get("layer_norm_epsilon", 1e-5)},
      .vocabulary = config.size("vocab_size", 50257),
      .positions = config.size("n_positions", 1024)};

  TokenizerFile file = read_bpe_files(files);
  const int64_t start = file.vocabulary.id("<|endoftext|>");
  const auto tokenizer =
      fitted(make_byte_bpe(std::move(file.vocabulary), file.merges, text.positions - 1), files, text.vocabulary);

  return {
      .architecture = fmt::format("GPT-2 with {} layers of width {}", text.transformer.layers, width),
      .names = {.replacements = {{"^head.weight", weights.contains("lm_head.weight") ? "lm_head.weight" : "^tokens"},
                                 {"^tokens", "^wte.weight"},
                                 {"^positions", "^wpe.weight"},
                                 {"^final_norm", "^ln_f"},
                                 {"^blocks.", "^h."},
                                 {".attention.norm", ".ln_1"},
                                 {".attention.inner", ".attn.c_attn"},
                                 {".attention.outer", ".attn.c_proj"},
                                 {".mlp.norm", ".ln_2"},
                                 {".mlp.inner", ".mlp.c_fc"},
                                 {".mlp.outer", ".mlp.c_proj"},
                                 {"^", weights.contains("transformer.wte.weight") ? "transformer." : ""}},
                .transposed = "blocks."},
      .build = [=](const nn::Parameters& parameters) {
        return Model{.language = make_gpt2(text, parameters), .tokenizer = tokenizer, .start_token = start};
      }};
}

}  // namespace

Family gpt2_family() {
  return {"GPT-2", "gpt2", "next words (for --fluency-model)", "openai-community/gpt2", read_gpt2};
}

}  // namespace misrank
