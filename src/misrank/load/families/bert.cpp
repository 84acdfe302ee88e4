#include "misrank/load/families/bert.h"

#include <iterator>

#include "misrank/load/family.h"
#include "misrank/load/tokenizer_files.h"
#include "misrank/models/bert.h"
#include "misrank/text/wordpiece.h"

namespace misrank {
namespace {

/// Whether a sentence-transformers model pools its first token. Anything but that or the mean is refused.
bool pools_first(ModelFiles& files) {
  for (const Json& module : read_json(files.require("modules.json"))) {
    const std::string type = module.contains("type") && module["type"].is_string() ? module["type"] : "";
    if (!type.ends_with("Transformer") && !type.ends_with("Pooling") && !type.ends_with("Normalize")) {
      throw InputError("{}: modules.json has a {} module, which is not supported. Use a model that only pools.",
                       files.name(), type);
    }
  }
  const Config pooling = files.config("1_Pooling/config.json");
  for (const char* mode : {"max_tokens", "weightedmean_tokens", "lasttoken"}) {
    pooling.require(std::string("pooling_mode_") + mode, false);
  }
  const bool first = pooling.get("pooling_mode_cls_token", false) || pooling.text("pooling_mode") == "cls";
  pooling.require("pooling_mode_mean_tokens", !first);
  pooling.require<std::string>("pooling_mode", first ? "cls" : "mean");
  return first;
}

Blueprint read_bert(ModelFiles& files, const Config& config, const Weights& weights) {
  config.require<std::string>("position_embedding_type", "absolute");
  config.require("is_decoder", false);
  BertConfig bert{.text = {read_transformer(config, {}), config.size("vocab_size", 30522),
                           config.size("max_position_embeddings", 512)},
                  .token_types = config.size("type_vocab_size", 2),
                  .masked_word_head = weights.contains("cls.predictions.transform.dense.weight")};
  int64_t limit = bert.text.positions;
  if (files.find("modules.json")) {
    bert.pool_first = pools_first(files);
    limit = std::min(limit, files.optional_config("sentence_bert_config.json").size("max_seq_length", limit));
  }

  const Config rules = files.optional_config("tokenizer_config.json");
  if (!rules.text("tokenizer_class", "BertTokenizer").starts_with("BertTokenizer")) {
    throw rules.invalid("tokenizer_class", "BertTokenizer");
  }
  const bool lower_case = rules.get("do_lower_case", true);
  const WordPieceOptions options{.lower_case = lower_case,
                                 .strip_accents = rules.get("strip_accents", lower_case),
                                 .split_chinese = rules.get("tokenize_chinese_chars", true),
                                 .limit = limit};
  const auto tokenizer = fitted(make_wordpiece(read_wordpiece_files(files), options), files, bert.text.vocabulary);

  const std::string prefix = weights.contains("bert.embeddings.word_embeddings.weight") ? "bert." : "";
  const auto if_stored = [&](const std::string& name, const std::string& tied) {
    return weights.contains(name) ? name : tied;
  };
  WeightNames names{{
      {"^head.weight", if_stored("cls.predictions.decoder.weight", "^tokens")},
      {"^head.bias", if_stored("cls.predictions.decoder.bias", "cls.predictions.bias")},
      {"^head.dense", "cls.predictions.transform.dense"},
      {"^head.norm", "cls.predictions.transform.LayerNorm"},
  }};
  std::ranges::copy(bert_names("^", prefix), std::back_inserter(names.replacements));
  if (weights.contains(prefix + "embeddings.LayerNorm.gamma")) {
    names.replacements.insert(names.replacements.end(), {{"Norm.weight", "Norm.gamma"}, {"Norm.bias", "Norm.beta"}});
  }
  return {.architecture = fmt::format("BERT with {} layers of width {}, {} pooling", bert.text.transformer.layers,
                                      bert.text.transformer.width, bert.pool_first ? "first-token" : "mean"),
          .names = names,
          .build = [=](const nn::Parameters& parameters) {
            Model model = make_bert(bert, parameters);
            model.tokenizer = tokenizer;
            return model;
          }};
}

}  // namespace

WeightNames::Replacements bert_names(const std::string& scope, const std::string& stored) {
  return {{scope + "tokens", stored + "embeddings.word_embeddings.weight"},
          {scope + "positions", stored + "embeddings.position_embeddings.weight"},
          {scope + "token_types", stored + "embeddings.token_type_embeddings.weight"},
          {scope + "input_norm", stored + "embeddings.LayerNorm"},
          {scope + "blocks.", stored + "encoder.layer."},
          {".attention.inner", ".attention.self.{query,key,value}"},
          {".attention.outer", ".attention.output.dense"},
          {".attention.norm", ".attention.output.LayerNorm"},
          {".cross.queries", ".crossattention.self.query"},
          {".cross.inner", ".crossattention.self.{key,value}"},
          {".cross.outer", ".crossattention.output.dense"},
          {".cross.norm", ".crossattention.output.LayerNorm"},
          {".mlp.inner", ".intermediate.dense"},
          {".mlp.outer", ".output.dense"},
          {".mlp.norm", ".output.LayerNorm"}};
}

Family bert_family() {
  return {"BERT and MiniLM", "bert",
          "sentence embeddings (for --similarity-model) and masked words (for --masked-model)",
          "google-bert/bert-base-uncased, sentence-transformers/all-MiniLM-L6-v2", read_bert};
}

}  // namespace misrank
