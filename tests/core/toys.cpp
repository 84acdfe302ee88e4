#include "toys.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "misrank/base/device.h"
#include "misrank/models/fused.h"
#include "misrank/models/gpt2.h"
#include "misrank/models/last_token_text.h"
#include "misrank/models/siglip.h"

namespace misrank::toys {

const c10::Device gpu = find_device("auto");  // NOLINT(bugprone-throwing-static-initialization)

namespace {

constexpr TransformerConfig layers{.width = 32, .layers = 2, .heads = 2, .hidden = 64, .epsilon = 1e-5};
constexpr int64_t vocabulary = 64;
constexpr int64_t text_length = 12;

const std::vector<std::string>& known_words() {
  static const std::vector<std::string> words{"a",    "the",  "dog",  "cat", "man",   "bird",  "red",   "small",
                                              "runs", "sits", "eats", "on",  "grass", "water", "zebra", "snow"};
  return words;
}

class ToyTokenizer final : public Tokenizer {
 public:
  explicit ToyTokenizer(bool causal) : causal_(causal) {}

  TokenIds encode(const std::string& text) const override {
    TokenIds ids;
    std::istringstream words(text);
    for (std::string word; words >> word;) {
      word[0] = static_cast<char>(std::tolower(word[0]));
      if (causal_ && word == "zebra") ids.push_back(1);
      ids.push_back(id(word));
    }
    if (!causal_) ids.resize(text_length);
    return ids;
  }

  std::map<std::string, int64_t> whole_words() const override {
    std::map<std::string, int64_t> words;
    for (const std::string& word : known_words()) words[word] = id(word);
    if (causal_) words.erase("zebra");
    return words;
  }

  int64_t id(const std::string& token) const override {
    return (causal_ ? 30 : 2) + (std::ranges::find(known_words(), token) - known_words().begin());
  }
  int64_t size() const override { return vocabulary; }

 private:
  bool causal_;
};

class ToyPieces final : public Tokenizer {
 public:
  ToyPieces() {
    pieces_.insert(pieces_.begin() + 3, "##s");
    pieces_.insert(pieces_.end(), {"[CLS]", "[SEP]"});
  }

  TokenIds encode(const std::string& text) const override {
    if (text.empty()) return {id("[CLS]"), id("[SEP]")};
    if (text == "dogs") return {id("[CLS]"), id("dog"), id("##s"), id("[SEP]")};
    return {id("[CLS]"), id(text), id("[SEP]")};
  }

  std::map<std::string, int64_t> whole_words() const override { return {}; }
  std::vector<std::string> word_pieces() const override { return pieces_; }
  int64_t id(const std::string& token) const override { return std::ranges::find(pieces_, token) - pieces_.begin(); }
  int64_t size() const override { return std::ssize(pieces_); }

 private:
  std::vector<std::string> pieces_ = known_words();
};

class NextInVocabulary final : public LanguageModel {
 public:
  explicit NextInVocabulary(int64_t size)
      : embedding_(5 - (at::arange(size) - at::arange(size).unsqueeze(1)).remainder(size).to(at::kFloat), {}) {}

  const nn::Embedding& embedding() const override { return embedding_; }
  at::Tensor states(const at::Tensor& vectors, const nn::Sequences& /*sequences*/) const override { return vectors; }
  at::Tensor logits(const at::Tensor& states) const override { return states; }
  bool causal() const override { return false; }

 private:
  nn::Embedding embedding_;
};

}  // namespace

nn::Parameters parameters(const nn::Execution& execution, uint64_t seed) {
  const auto source = [seed](const std::string& name, at::IntArrayRef shape) {
    Random random(seed, std::hash<std::string>()(name));
    if (shape.size() == 1) {
      return name.ends_with("bias") || name.ends_with("mean") ? random.uniform(shape, -0.2, 0.2)
                                                              : random.uniform(shape, 0.7, 1.3);
    }
    const double limit = name.ends_with("tokens") ? 2 : std::sqrt(3.0 / double(c10::multiply_integers(shape.slice(1))));
    return random.uniform(shape, -limit, limit);
  };
  return {source, execution};
}

Model image_text_model(uint64_t seed, const nn::Execution& execution) {
  const VitConfig image{.transformer = layers,
                        .patch = 8,
                        .trained_size = side,
                        .height = side,
                        .width = side,
                        .normalization = {{0.5, 0.5, 0.5}, {0.25, 0.25, 0.25}}};
  return {.name = "toy",
          .image = make_siglip_image(image, parameters(execution, seed) / "image"),
          .text = make_last_token_text({layers, vocabulary, text_length}, layers.width, true,
                                       parameters(execution, seed) / "text"),
          .tokenizer = std::make_shared<ToyTokenizer>(false),
          .device = execution.device};
}

Model language_model(const nn::Execution& execution) {
  return {.name = "toy language",
          .language = make_gpt2({layers, vocabulary, 2 * text_length}, parameters(execution)),
          .tokenizer = std::make_shared<ToyTokenizer>(true),
          .start_token = 0,
          .device = execution.device};
}

Model fused_model(const nn::Execution& execution) {
  Model model = make_fused({.image = {.transformer = layers,
                                      .patch = 16,
                                      .trained_size = side,
                                      .height = 2 * side,
                                      .width = 2 * side,
                                      .normalization = {{0.5, 0.5, 0.5}, {0.25, 0.25, 0.25}}},
                            .text = {.text = {layers, vocabulary, text_length}},
                            .first_fusion_layer = 1,
                            .outputs = 16},
                           parameters(execution));
  model.tokenizer = std::make_shared<ToyTokenizer>(false);
  model.device = execution.device;
  model.preprocessing = {2 * side, 2 * side, 0, 2 * side, 2 * side};
  return model;
}

Model masked_model() {
  const auto pieces = std::make_shared<ToyPieces>();
  return {.name = "toy masked", .language = std::make_shared<NextInVocabulary>(pieces->size()), .tokenizer = pieces};
}

Languages languages() { return {language_model(), masked_model()}; }

Model model_of(const std::function<at::Tensor(const at::Tensor&)>& function) {
  struct Tower final : ImageTower {
    std::function<at::Tensor(const at::Tensor&)> function;
    at::Tensor features(const at::Tensor& images) const override { return function(images); }
  };
  const auto tower = std::make_shared<Tower>();
  tower->function = function;
  Model model = image_text_model();
  model.image = tower;
  return model;
}

Caption caption(const std::string& text) {
  Caption result{text, {}};
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find(' ', begin), text.size());
    result.words.push_back({begin, end, text.substr(begin, end - begin)});
    result.words.back().lower[0] = static_cast<char>(std::tolower(text[begin]));
    begin = end + 1;
  }
  return result;
}

Corpus corpus() {
  return {
      .size = 6,
      .image =
          [](int64_t item) { return Random(1, item).uniform({3, side, side}, -20, 275).round().clamp(0, 255) / 255; },
      .captions =
          [](int64_t item) {
            const std::string& subject = known_words()[2 + item % 4];
            return std::vector{caption("A small " + subject + " runs on the grass"),
                               caption("the " + subject + (item < 3 ? " eats snow" : " sits on a zebra"))};
          },
      .ranking_problem = [](int64_t item) { return RankingProblem{.answers = {{item}}}; }};
}

Batch batch(const std::vector<int64_t>& items, uint64_t seed) {
  Batch result;
  std::vector<at::Tensor> images;
  for (const int64_t item : items) {
    images.push_back(corpus().image(item));
    result.queries.push_back({item, corpus().captions(item), Random(seed, item)});
  }
  result.images = at::stack(images);
  return result;
}

double cosine(const at::Tensor& a, const at::Tensor& b) {
  return at::cosine_similarity(a.flatten().to(at::kDouble), b.flatten().to(at::kDouble), 0, 1e-30).item<double>();
}

}  // namespace misrank::toys
