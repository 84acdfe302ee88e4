#pragma once

// What an attack is, and what it is given.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "misrank/attacks/budget.h"
#include "misrank/attacks/caption.h"
#include "misrank/attacks/preparation.h"
#include "misrank/attacks/ranking/problem.h"
#include "misrank/attacks/surrogate.h"
#include "misrank/base/random.h"
#include "misrank/base/settings.h"
#include "misrank/base/side.h"

namespace misrank {

/// One image, with all of its captions.
struct Query {
  int64_t index = 0;  // in the corpus
  std::vector<Caption> captions;
  Random random;         // the only randomness that an attack may use for this query
  bool stalled = false;  // set when its image's gradient was zero everywhere
};

struct Batch {
  at::Tensor images;  // float [queries, 3, height, width] in [0, 1]
  std::vector<Query> queries;
  /// Told the share of the work on this batch that is done.
  std::function<void(double)> report = [](double) {};

  /// Stacks one image's worth of values from each query's random stream. They are drawn on several threads.
  at::Tensor draw(const std::function<at::Tensor(Random&, at::IntArrayRef shape)>& values);
};

/// What an attack proposes. The budgets are applied afterwards.
struct Proposal {
  at::Tensor images;
  std::vector<Edits> edits = {};  // for every caption of every query in turn, or empty
};

/// The data set that the queries come from.
struct Corpus {
  int64_t size = 0;
  std::function<at::Tensor(int64_t)> image;  // as in a batch
  std::function<std::vector<Caption>(int64_t)> captions = [](int64_t) { return std::vector<Caption>(); };
  /// Where one photo makes several items: all those of this item's photo, in order.
  std::function<std::vector<int64_t>(int64_t)> alike = [](int64_t item) { return std::vector{item}; };
  std::vector<int64_t> never_queries = {};  // the items of a separate gallery
  std::vector<int64_t> queries = {};        // empty if all the items are
  /// A surrogate's unit rows for the whole gallery of images, or of captions, if they are to be had for less than
  /// encoding them here.
  std::function<at::Tensor(size_t surrogate, Side)> gallery = {};
  bool native = false;  // whether images are the originals, and not on the first surrogate's canvas
  /// For a ranking objective: an item's labelled search, under the one surrogate.
  std::function<RankingProblem(int64_t item)> ranking_problem = {};
  /// An image within the budget from which `margin` starts, or an undefined tensor for a random start.
  std::function<at::Tensor(int64_t item)> start = {};

  /// `count` different items of other photos than the query's, or as many as there are.
  std::vector<int64_t> draw_others(Query& query, int64_t count) const;
  /// Says so if there are not that many.
  void notice_if_fewer(int64_t others) const;
};

/// The language models that an attack may ask for. They are loaded only if it may change words.
struct Languages {
  Model causal = {};
  Model masked = {};
};

struct Context {
  std::vector<Surrogate> surrogates;  // an ensemble sums its members' losses
  Corpus corpus = {};
  Languages languages = {};
  uint64_t seed = 0;               // for what an attack draws once, when it is prepared
  c10::Device device = c10::kCPU;  // of batches, the corpus's images and the surrogates' results
  /// Gives the result of an attack's one preparation, which its run may have kept.
  std::function<at::Tensor(const Preparation&)> prepare = [](const Preparation& work) { return work.complete(); };

  size_t number_of(const Surrogate& member) const { return &member - surrogates.data(); }
};

struct Plan;

class Attack {
 public:
  virtual ~Attack() = default;
  virtual Proposal propose(Batch& batch) const = 0;
};

/// The defaults of an attack that takes steps.
struct Schedule {
  std::string description;
  std::function<int64_t(const Plan&)> steps;  // from its budget and settings
  std::function<double(double eps, int64_t steps)> alpha;
  /// The most gradient passes that an image takes in so many steps. The plan has its budget and settings.
  std::function<double(int64_t steps, const Plan&)> passes = [](int64_t steps, const Plan&) { return double(steps); };
  bool moves_captions = false;  // whether its steps matter with no pixel to change
  bool fills_passes = true;     // whether --passes sets its steps
};

/// Ten steps of eps / steps, as the transfer attacks on classifiers take.
Schedule ten_even_steps();

/// The ODFA paper's, for its own attack and its baselines.
Schedule grey_level_steps();

/// What is true of all of an attack's surrogates, on its data.
struct SurrogateTraits {
  bool read_captions = false;
  bool convolutional = false;
};

/// An attack's one declaration, from which come its checks, `list attacks` and run.json.
struct AttackInfo {
  std::string name;
  std::string summary;
  std::string source;
  int64_t levels = 8;                    // 0 if it never changes images
  std::optional<WordBudget> words = {};  // absent if it never changes captions
  std::optional<Schedule> schedule = {};
  std::vector<Setting> settings = {};
  bool runs_models = true;
  bool takes_gradients = true;  // otherwise int8 would blur any losses that it compares
  bool is_users_own = false;    // it works on the CPU, and may ask a surrogate for anything
  bool needs_text = false;      // captions, and a text tower in every surrogate
  bool takes_states = false;    // a model that only fuses, with no text embedding, will do too
  std::function<bool(const Settings&)> needs_fusion = [](const Settings&) { return false; };
  bool uses_soft_captions = false;  // and so the surrogates' token vectors, and a causal language model
  bool uses_masked_model = false;
  bool uses_paraphrases = false;
  bool needs_class_scores = false;  // in place of an image tower
  /// Throws an IdleOption for a setting that another leaves with nothing to do.
  std::function<void(const Plan&)> check = [](const Plan&) {};
  /// The same, once the surrogates are known.
  std::function<void(const Plan&, const SurrogateTraits&)> check_surrogates = [](const Plan&, const SurrogateTraits&) {
  };
  /// Prepares the attack. The plan and the context outlive it.
  std::function<std::unique_ptr<Attack>(const Plan&, const Context&)> make = {};
};

/// An attack with every setting resolved.
struct Plan {
  const AttackInfo* info = nullptr;
  Budget budget;
  int64_t steps = 0;
  double alpha = 0;
  Settings settings;
  Adaptation adaptation;
};

template <typename Kind>
std::unique_ptr<Attack> make_attack(const Plan& plan, const Context& context) {
  return std::make_unique<Kind>(plan, context);
}

}  // namespace misrank
