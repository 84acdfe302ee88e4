#include "misrank/load/model_source.h"

namespace misrank {

ModelSource outline(const Model& model, const std::string& architecture) {
  ModelSource source;
  source.name = model.name;
  source.pipeline =
      model.image || model.class_scores ? model.preprocessing.describe() + "; " + architecture : architecture;
  source.preprocessing = model.preprocessing;
  source.reads_images = model.image != nullptr;
  source.reads_text = model.reads_text();
  source.predicts_next_token = model.language != nullptr && model.language->causal();
  source.predicts_masked_words = model.language != nullptr && !model.language->causal();
  source.tokenizer = model.tokenizer;
  source.classes = model.classes;
  source.fuses = model.fusion != nullptr;
  source.judges_entailment = source.fuses && model.fusion->head() == Fusion::Head::entailment;
  source.reranking = model.reranking;
  return source;
}

}  // namespace misrank
