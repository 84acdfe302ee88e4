#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "misrank/attacks/request.h"
#include "misrank/io/json.h"

namespace misrank {

constexpr const char* default_similarity_model = "sentence-transformers/all-MiniLM-L6-v2";
constexpr const char* default_masked_model = "google-bert/bert-base-uncased";
constexpr const char* default_fluency_model = "openai-community/gpt2";

struct Dataset;
struct ModelSource;

/// The command line's options, by the same names. Each command reads those that it documents.
struct Options {
  std::vector<std::string> words;  // as they were typed, for the record

  std::vector<std::string> models;
  std::vector<std::string> targets;
  std::optional<std::string> similarity_model;
  std::optional<std::string> fluency_model;
  std::optional<std::string> masked_model;

  std::optional<std::string> data;
  std::optional<std::string> images;
  std::optional<std::string> split;
  std::optional<std::string> protocol;
  bool skip_bad = false;
  std::vector<std::string> gallery_embeddings;
  std::optional<int64_t> limit;
  std::optional<int64_t> sample;
  std::optional<uint64_t> seed;
  std::optional<std::string> gallery;
  std::optional<std::string> target_defence;
  std::optional<std::string> false_match_rate;
  std::optional<std::string> canvas;
  std::optional<int64_t> max_side;

  AttackRequest attack;
  std::optional<std::string> text_views;
  /// The options of `attack` that may be repeated. Each run of a sweep has one of each in the fields above; so does a
  /// repeated key of `attack.settings`.
  struct {
    std::vector<std::string> attacks;
    std::vector<std::string> eps;
    std::vector<int64_t> steps;
    std::vector<uint64_t> seeds;
    std::vector<std::string> defences;
  } sweep;
  /// Options, as `IdleOption` names them, that are dropped where they would do nothing.
  std::set<std::string> optional;
  /// Options that name a sub-folder even with one value, because the command runs a part of a larger sweep.
  std::set<std::string> swept;

  std::optional<std::string> attacked;  // these three are for `import`
  std::optional<std::string> clean;
  std::optional<std::string> captions;

  std::optional<std::string> adversarial;  // these two are for `train`
  std::optional<int64_t> epochs;

  std::vector<std::string> fail_under;  // these five are for `audit`
  std::vector<std::string> max_regression;
  std::optional<std::string> baseline;
  bool quick = false;
  bool allows_random_models = false;

  std::vector<std::string> folders;  // these three are for `report`
  bool gradcam = false;
  bool flatness = false;

  std::optional<std::string> run;
  std::string out;
  bool overwrite = false;
  bool helps = false;  // another process, with the same command, writes what is only to be written once

  std::string precision = "auto";
  std::string device = "auto";
  std::optional<int64_t> threads;
  std::optional<int64_t> batch;

  // What only Python can supply: models, which are null for a name that it does not know, and data in place of `data`.
  // `identify` is false where no hash is needed.
  std::function<std::shared_ptr<const ModelSource>(const std::string& name, bool identify)> find_model;
  std::function<Dataset()> read_data;
  std::vector<std::shared_ptr<const AttackInfo>> own_attacks;
};

}  // namespace misrank
