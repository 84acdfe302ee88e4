// CLIP as transformers saves it, and as OpenAI and OpenCLIP do. Those two share their weights' names.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <variant>

#include "misrank/load/family.h"
#include "misrank/load/image_input.h"
#include "misrank/load/tokenizer_files.h"
#include "misrank/models/clip_resnet.h"
#include "misrank/models/last_token_text.h"
#include "misrank/models/projected.h"

namespace misrank {
namespace {

constexpr const char* default_clip_tokenizer = "openai/clip-vit-base-patch16";

struct Clip {
  std::variant<VitConfig, ClipResNetConfig> image;
  TextConfig text;
  int64_t outputs = 0;
};

Blueprint make_clip_spec(Clip clip, const Preprocessing& preprocessing, ModelFiles& files, ModelFiles& vocabulary,
                         WeightNames names) {
  clip.text.transformer.causal = true;
  auto* vit = std::get_if<VitConfig>(&clip.image);
  if (vit != nullptr) {
    vit->patch_bias = false;
    vit->input_norm = true;
  }
  const bool cleans = files.description().get("clean_captions", false);
  const auto tokenizer = fitted(read_clip_tokenizer(vocabulary, clip.text.vocabulary, clip.text.positions,
                                                    cleans ? Cleaning::albef : Cleaning::none),
                                files, clip.text.vocabulary, 0);
  const std::string tower =
      vit != nullptr
          ? fmt::format("ViT with {} layers of width {}, {} heads", vit->transformer.layers, vit->transformer.width,
                        vit->transformer.heads)
          : fmt::format("ResNet with {} blocks", fmt::join(std::get<ClipResNetConfig>(clip.image).depths, "+"));
  const bool quick = clip.text.transformer.activation == nn::Activation::quick_gelu;
  const auto image_tower = [=](const nn::Parameters& parameters) -> std::shared_ptr<const ImageTower> {
    if (const auto* resnet = std::get_if<ClipResNetConfig>(&clip.image)) return make_clip_resnet(*resnet, parameters);
    const auto& config = std::get<VitConfig>(clip.image);
    const nn::Affine projection = parameters.affine("projection", config.transformer.width, clip.outputs, false);
    return std::make_shared<ProjectedImage>(std::make_shared<Vit>(config, parameters),
                                            nn::linear(projection, parameters.execution()));
  };
  return {.architecture = fmt::format("CLIP: {}; {}; {}text of up to {} tokens", tower, quick ? "QuickGELU" : "GELU",
                                      cleans ? "cleaned " : "", clip.text.positions),
          .names = std::move(names),
          .build = [=](const nn::Parameters&) { return Model{.tokenizer = tokenizer, .preprocessing = preprocessing}; },
          .image_tower = image_tower,
          .text_tower = std::bind_front(make_last_token_text, clip.text, clip.outputs, false)};
}

Blueprint read_transformers_clip(ModelFiles& files, const Config& config, const Weights& /*weights*/) {
  // Older files have a second section for each tower, which takes the place of the first.
  const auto section = [&](const std::string& key) {
    return config.section(config.has(key + "_dict") ? key + "_dict" : key);
  };
  const Config vision = section("vision_config");
  const Config words = section("text_config");
  constexpr auto quick = nn::Activation::quick_gelu;
  const ImageInput input = read_image_processor(files, "CLIP");
  const Clip clip{
      fit_patches({.transformer = read_transformer(vision, {.activation = quick, .epsilon = 1e-5}),
                   .patch = vision.size("patch_size", 32),
                   .trained_size = vision.size("image_size", 224)},
                  input, vision),
      {read_transformer(words, {.width = 512, .heads = 8, .hidden = 2048, .activation = quick, .epsilon = 1e-5}),
       words.size("vocab_size", 49408), words.size("max_position_embeddings", 77)},
      config.size("projection_dim", 512)};
  return make_clip_spec(clip, input.preprocessing, files, files.tokenizer(""),
                        {{{"^image.projection", "visual_projection"},
                          {"^text.projection", "text_projection"},
                          {"^image.", "vision_model."},
                          {"^text.", "text_model."},
                          {".patches.", ".embeddings.patch_embedding."},
                          {".class_token", ".embeddings.class_embedding"},
                          {".positions", ".embeddings.position_embedding.weight"},
                          {".tokens", ".embeddings.token_embedding.weight"},
                          {".input_norm", ".pre_layrnorm"},
                          {"vision_model.final_norm", "vision_model.post_layernorm"},
                          {".final_norm", ".final_layer_norm"},
                          {".blocks.", ".encoder.layers."},
                          {".attention.norm", ".layer_norm1"},
                          {".attention.inner", ".self_attn.{q,k,v}_proj"},
                          {".attention.outer", ".self_attn.out_proj"},
                          {".mlp.norm", ".layer_norm2"},
                          {".mlp.inner", ".mlp.fc1"},
                          {".mlp.outer", ".mlp.fc2"}}});
}

WeightNames original_names() {
  WeightNames names{.replacements = {{"^image.projection.weight", "visual.proj"},
                                     {"^text.projection.weight", "text_projection"},
                                     {"^text.tokens", "token_embedding.weight"},
                                     {"^text.final_norm", "ln_final"},
                                     {"^image.", "visual."},
                                     {".pool.positions", ".attnpool.positional_embedding"},
                                     {".pool.queries", ".attnpool.q_proj"},
                                     {".pool.inner", ".attnpool.{k,v}_proj"},
                                     {".pool.outer", ".attnpool.c_proj"},
                                     {".projection.conv", ".downsample.0"},
                                     {".projection.norm", ".downsample.1"},
                                     {".patches.", ".conv1."},
                                     {".class_token", ".class_embedding"},
                                     {".positions", ".positional_embedding"},
                                     {".input_norm", ".ln_pre"},
                                     {".final_norm", ".ln_post"},
                                     {".blocks.", ".transformer.resblocks."},
                                     {".attention.norm", ".ln_1"},
                                     {".attention.inner.", ".attn.in_proj_"},
                                     {".attention.outer", ".attn.out_proj"},
                                     {".mlp.norm", ".ln_2"},
                                     {".mlp.inner", ".mlp.c_fc"},
                                     {".mlp.outer", ".mlp.c_proj"},
                                     {"^text.", ""}},
                    .transposed = ".projection.weight"};
  for (int i = 0; i < 4; ++i) {
    names.replacements.emplace_back(fmt::format(".stages.{}", i), fmt::format(".layer{}", i + 1));
    for (const char* part : {"stem", "path"}) {
      names.replacements.emplace_back(fmt::format(".{}.{}.conv", part, i), fmt::format(".conv{}", i + 1));
      names.replacements.emplace_back(fmt::format(".{}.{}.norm", part, i), fmt::format(".bn{}", i + 1));
    }
  }
  return names;
}

/// What the tensors leave open. The functions give a number of heads for a width.
struct Choices {
  nn::Activation activation;
  std::function<int64_t(int64_t width, bool vit)> image_heads;
  std::function<int64_t(int64_t width)> text_heads;
  Config preprocessing;
};

TransformerConfig measure_clip_transformer(const Weights& weights, const std::string& scope,
                                           nn::Activation activation) {
  const std::string blocks = scope + "transformer.resblocks.";
  // These variants keep the usual names, and add to them.
  for (const char* extra :
       {"ls_1.gamma", "ln_attn.weight", "mlp.ln.weight", "attn.ln_q.weight", "attn.head_scale", "attn.logit_scale"}) {
    weights.refuse(fmt::format("{}0.{}", blocks, extra));
  }
  const std::vector<int64_t> mlp = weights.shape(blocks + "0.mlp.c_fc.weight", 2);
  return {.width = mlp[1],
          .layers = weights.count(blocks, ".ln_1.weight"),
          .hidden = mlp[0],
          .activation = activation,
          .epsilon = 1e-5};
}

Blueprint read_original(ModelFiles& files, const Config& config, const Weights& weights, const Choices& choices) {
  Clip clip{{},
            {measure_clip_transformer(weights, "", choices.activation), weights.shape("token_embedding.weight", 2)[0],
             weights.shape("positional_embedding", 2)[0]},
            weights.shape("text_projection", 2)[1]};
  clip.text.transformer.heads = choices.text_heads(clip.text.transformer.width);

  const bool is_vit = !weights.contains("visual.attnpool.positional_embedding");
  const std::vector<int64_t> positions =
      weights.shape(is_vit ? "visual.positional_embedding" : "visual.attnpool.positional_embedding", 2);
  const int64_t patch = is_vit ? weights.shape("visual.conv1.weight", 4)[3] : ClipResNetConfig::reduction;
  const int64_t side = grid_side(positions[0]) * patch;
  const int64_t heads = choices.image_heads(positions[1], is_vit);
  const ImageInput input = read_open_clip_input(choices.preprocessing, side, files.description());
  const Preprocessing& sizes = input.preprocessing;
  if (is_vit) {
    VitConfig vit{.transformer = measure_clip_transformer(weights, "visual.", choices.activation),
                  .patch = patch,
                  .trained_size = side};
    vit.transformer.heads = heads;
    clip.image = fit_patches(vit, input, config);
  } else {
    if (sizes.height == 0 || sizes.height % patch != 0 || sizes.width % patch != 0) {
      throw files.description().invalid("size", "a multiple of 32");
    }
    std::vector<int64_t> depths(4);
    for (size_t i = 0; i < depths.size(); ++i) {
      depths[i] = weights.count(fmt::format("visual.layer{}.", i + 1), ".conv1.weight");
    }
    clip.image = ClipResNetConfig{weights.shape("visual.conv3.weight", 4)[0],
                                  depths,
                                  heads,
                                  clip.outputs,
                                  side,
                                  sizes.height,
                                  sizes.width,
                                  input.normalization};
  }
  const bool has_own = !files.checkpoint() && (files.find("tokenizer.json") || files.find("vocab.json"));
  return make_clip_spec(clip, sizes, files, files.tokenizer(has_own ? "" : default_clip_tokenizer), original_names());
}

Blueprint read_clip_checkpoint(ModelFiles& files, const Config& description, const Weights& weights) {
  if (!description.has("activation")) {
    throw description.invalid(
        "activation",
        "quick_gelu for OpenAI's weights and OpenCLIP's -quickgelu models, or gelu for OpenCLIP's others");
  }
  const auto image_heads = [&](int64_t width, bool vit) {
    // From ViT-H on, heads are wider than 64.
    if (vit && width > 1024 && !description.has("image_heads")) {
      throw description.invalid("image_heads", "a count for a ViT this wide; 16 for H, g and bigG");
    }
    return read_heads(description, "image_heads", width / 64, width);
  };
  const auto text_heads = [&](int64_t width) { return read_heads(description, "text_heads", width / 64, width); };
  return read_original(files, description, weights,
                       {read_activation(description, "activation", {}), image_heads, text_heads, {}});
}

/// The sizes come from the tensors. Any other argument that is on would change what they mean.
void refuse_variants(const Config& config, std::initializer_list<const char*> harmless) {
  for (const char* key : harmless) config.has(key);
  for (const std::string& key : config.unread()) {
    if (config.has(key) && config.json().at(key) != false) {
      throw config.invalid(key, "the plain CLIP, with no such argument");
    }
  }
}

Blueprint read_open_clip(ModelFiles& files, const Config& config, const Weights& weights) {
  const Config model = config.section("model_cfg");
  const Config vision = model.section("vision_cfg");
  const Config words = model.section("text_cfg");
  const auto activation = model.get("quick_gelu", false) ? nn::Activation::quick_gelu : nn::Activation::gelu;
  vision.require<std::string>("pool_type", "tok");
  vision.require<std::string>("pos_embed_type", "learnable");
  words.require<std::string>("pool_type", "argmax");
  refuse_variants(model, {"embed_dim", "init_logit_scale", "init_logit_bias"});
  refuse_variants(vision, {"layers", "width", "head_width", "mlp_ratio", "patch_size", "image_size", "patch_dropout"});
  refuse_variants(words, {"layers", "width", "heads", "mlp_ratio", "context_length", "vocab_size"});
  const auto image_heads = [&](int64_t width, bool /*vit*/) {
    return width / read_heads(vision, "head_width", 64, width);
  };
  const auto text_heads = [&](int64_t width) { return read_heads(words, "heads", 8, width); };
  return read_original(files, vision, weights, {activation, image_heads, text_heads, config.section("preprocess_cfg")});
}

}  // namespace

Family clip_family() {
  return {"CLIP (ViT), as transformers saves it", "clip", "images and text", "", read_transformers_clip};
}

Family open_clip_family() {
  return {"CLIP (ViT or ResNet), as OpenCLIP saves it for the hub", "open_clip", "images and text", "", read_open_clip};
}

Family bare_clip_family() {
  return {"CLIP (ViT or ResNet), as a checkpoint of OpenAI's or OpenCLIP's",
          "clip",
          "images and text",
          "",
          read_clip_checkpoint,
          true};
}

}  // namespace misrank
