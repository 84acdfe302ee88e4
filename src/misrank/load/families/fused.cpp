// ALBEF, TCL and BLIP. At inference TCL is ALBEF.

#include <fmt/format.h>

#include "misrank/load/families/bert.h"
#include "misrank/load/family.h"
#include "misrank/load/image_input.h"
#include "misrank/load/tokenizer_files.h"
#include "misrank/models/fused.h"
#include "misrank/text/unicode.h"
#include "misrank/text/wordpiece.h"

namespace misrank {
namespace {

constexpr const char* default_fused_tokenizer = "google-bert/bert-base-uncased";

WeightNames::Replacements original_image_names() {
  return {{"^image.", "visual_encoder."},    {".patches.", ".patch_embed.proj."},
          {".class_token", ".cls_token"},    {".positions", ".pos_embed"},
          {".final_norm", ".norm"},          {".attention.norm", ".norm1"},
          {".attention.inner", ".attn.qkv"}, {".attention.outer", ".attn.proj"},
          {".mlp.norm", ".norm2"},           {".mlp.inner", ".mlp.fc1"},
          {".mlp.outer", ".mlp.fc2"}};
}

WeightNames::Replacements transformers_image_names() {
  return {{"^image.", "vision_model."},
          {".patches.", ".embeddings.patch_embedding."},
          {".class_token", ".embeddings.class_embedding"},
          {".positions", ".embeddings.position_embedding"},
          {".final_norm", ".post_layernorm"},
          {".blocks.", ".encoder.layers."},
          {".attention.norm", ".layer_norm1"},
          {".attention.inner", ".self_attn.qkv"},
          {".attention.outer", ".self_attn.projection"},
          {".mlp.norm", ".layer_norm2"},
          {".mlp.inner", ".mlp.fc1"},
          {".mlp.outer", ".mlp.fc2"}};
}

/// Pre-training checkpoints have BERT inside a masked-word model.
std::string text_prefix(const Weights& weights) {
  return weights.contains("text_encoder.bert.embeddings.word_embeddings.weight") ? "text_encoder.bert."
                                                                                 : "text_encoder.";
}

/// BLIP has two tokens after BERT's. Its retrieval code starts a text with the second, [ENC], to match it.
std::optional<int64_t> read_match_token(const Config& description, const Vocabulary& vocabulary, int64_t rows) {
  std::optional<int64_t> encode;
  if (vocabulary.pieces.contains("[ENC]") || vocabulary.added.contains("[ENC]")) {
    encode = vocabulary.id("[ENC]");
  } else if (rows >= vocabulary.size() + 2) {
    encode = vocabulary.size() + 1;
  }
  const std::string token = description.text("match_token", encode ? "[ENC]" : "[CLS]");
  if (token == "[CLS]") return std::nullopt;
  if (token != "[ENC]" || !encode) throw description.invalid("match_token", encode ? "[ENC] or [CLS]" : "[CLS]");
  return encode;
}

/// `fused` has its towers. This adds the heads and the rules for text.
Blueprint make_fused_spec(const std::string& family, FusedConfig fused, const Preprocessing& preprocessing,
                          ModelFiles& files, const Weights& weights, const WeightNames::Replacements& image_names) {
  const Config& description = files.description();
  const bool blip = family == "BLIP";
  const bool entails = !blip && weights.contains("cls_head.0.weight");
  Reranking reranking;
  if (entails) {
    fused.head = Fusion::Head::entailment;
  } else {
    fused.outputs = weights.shape("vision_proj.weight", 2)[0];
    const bool off =
        description.has("rerank") && (description.json().at("rerank") == 0 || description.json().at("rerank") == false);
    reranking = {off ? 0 : description.size("rerank", 128, 4096), blip};
  }

  Vocabulary vocabulary = read_wordpiece_files(files.tokenizer(files.checkpoint() ? default_fused_tokenizer : ""));
  if (blip) fused.fusion_token = read_match_token(description, vocabulary, fused.text.text.vocabulary);
  const int64_t positions = fused.text.text.positions;
  const int64_t limit = description.size("max_tokens",
                                         std::min<int64_t>(entails ? 512
                                                           : blip  ? 35
                                                                   : 30,
                                                           positions),
                                         positions);
  const WordPieceOptions rules{
      .limit = std::max<int64_t>(limit, 2), .end_token = blip, .cleaning = blip ? Cleaning::blip : Cleaning::albef};
  const auto tokenizer =
      fitted(make_wordpiece(std::move(vocabulary), rules), files, fused.text.text.vocabulary, blip ? 2 : 0);

  const std::string head = entails ? "an entailment head"
                           : reranking.depth == 0
                               ? "no re-ranking"
                               : fmt::format("the top {} re-ranked by the matching logit{}{}", reranking.depth,
                                             blip ? " plus the cosine" : "", fused.fusion_token ? ", from [ENC]" : "");
  return {
      .architecture = fmt::format("{} with a ViT of {} layers of width {}; cleaned text of up to {} tokens; {}", family,
                                  fused.image.transformer.layers, fused.image.transformer.width, limit, head),
      .names = {.replacements = {{"^image_projection", "vision_proj"},
                                 {"^text_projection", "text_proj"},
                                 {"^matching", "itm_head"},
                                 {"^entailment.inner", "cls_head.0"},
                                 {"^entailment.outer", "cls_head.2"}},
                .scoped = {{"image.", image_names}, {"text.", bert_names("^text.", text_prefix(weights))}}},
      .build = [=](const nn::Parameters& parameters) {
        Model model = make_fused(fused, parameters);
        model.tokenizer = tokenizer;
        model.preprocessing = preprocessing;
        model.reranking = reranking;
        return model;
      }};
}

Blueprint read_transformers_fused(ModelFiles& files, const Config& config, const Weights& weights) {
  if (!weights.contains("itm_head.weight")) {
    throw InputError(
        "{}: is a BLIP with no matching head. Use one for retrieval, such as Salesforce/blip-itm-base-coco.",
        files.name());
  }
  const Config vision = config.section("vision_config");
  const Config words = config.section("text_config");
  const ImageInput input = read_image_processor(files, "Blip");
  const FusedConfig fused{.image = fit_patches({.transformer = read_transformer(vision, {.epsilon = 1e-5}),
                                                .patch = vision.size("patch_size", 16),
                                                .trained_size = vision.size("image_size", 384)},
                                               input, vision),
                          .text = {.text = {read_transformer(words, {.heads = 8}), words.size("vocab_size", 30524),
                                            words.size("max_position_embeddings", 512)},
                                   .token_types = 0}};
  return make_fused_spec("BLIP", fused, input.preprocessing, files, weights, transformers_image_names());
}

/// `blocks` and `mlp` make the name of a block's first MLP weight.
TransformerConfig measure_fused_transformer(const Weights& weights, const std::string& blocks, const std::string& mlp,
                                            const Config& description, const std::string& heads) {
  const std::vector<int64_t> shape = weights.shape(blocks + "0" + mlp, 2);
  return {.width = shape[1],
          .layers = weights.count(blocks, mlp),
          .heads = read_heads(description, heads, shape[1] / 64, shape[1]),
          .hidden = shape[0]};
}

Blueprint read_fused_checkpoint(ModelFiles& files, const Config& description, const Weights& weights) {
  const std::string family = to_lower(description.text("family"));
  const ImageInput input =
      as_described({{384, 384, 0, 384, 384, Preprocessing::Filter::bicubic}, clip_normalization}, description);
  const int64_t patch = weights.shape("visual_encoder.patch_embed.proj.weight", 4)[3];
  VitConfig vit{.transformer = measure_fused_transformer(weights, "visual_encoder.blocks.", ".mlp.fc1.weight",
                                                         description, "image_heads"),
                .patch = patch,
                .trained_size = patch * grid_side(weights.shape("visual_encoder.pos_embed", 2)[0])};
  vit.transformer.epsilon = 1e-6;

  const std::string text = text_prefix(weights);
  const auto rows = [&](const char* table) {
    return weights.shape(fmt::format("{}embeddings.{}_embeddings.weight", text, table), 2)[0];
  };
  FusedConfig fused{
      .image = fit_patches(vit, input, description),
      .text = {.text = {measure_fused_transformer(weights, text + "encoder.layer.", ".intermediate.dense.weight",
                                                  description, "text_heads"),
                        rows("word"), rows("position")}}};
  while (fused.first_fusion_layer + 1 < fused.text.layers().layers &&
         !weights.contains(
             fmt::format("{}encoder.layer.{}.crossattention.self.key.weight", text, fused.first_fusion_layer))) {
    ++fused.first_fusion_layer;
  }
  // The two have the same names, but BLIP can fuse in every layer.
  if ((fused.first_fusion_layer == 0) != (family == "blip")) {
    throw description.invalid("family", family == "blip" ? "albef or tcl for these weights" : "blip for these weights");
  }
  fused.text.token_types = family == "blip" ? 0 : rows("token_type");
  return make_fused_spec(family == "blip"  ? "BLIP"
                         : family == "tcl" ? "TCL"
                                           : "ALBEF",
                         fused, input.preprocessing, files, weights, original_image_names());
}

constexpr const char* matches = "images and text, with re-ranking";
constexpr const char* matches_or_entails = "images and text, with re-ranking; or entailment";

}  // namespace

Family blip_family() {
  return {"BLIP for retrieval, as transformers saves it", "blip", matches, "", read_transformers_fused};
}

Family bare_blip_family() {
  return {"BLIP for retrieval, as its authors' checkpoint", "blip", matches, "", read_fused_checkpoint, true};
}

Family albef_family() {
  return {"ALBEF, as its authors' checkpoint", "albef", matches_or_entails, "", read_fused_checkpoint, true};
}

Family tcl_family() {
  return {"TCL, as its authors' checkpoint", "tcl", matches_or_entails, "", read_fused_checkpoint, true};
}

}  // namespace misrank
