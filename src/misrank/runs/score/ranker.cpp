#include "misrank/runs/score/ranker.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <fmt/format.h>

#include "misrank/base/parallel.h"
#include "misrank/base/progress.h"
#include "misrank/metrics/detection.h"
#include "misrank/metrics/examples.h"
#include "misrank/metrics/reranking.h"
#include "misrank/models/pair_logits.h"
#include "misrank/runs/encode/embedding_table.h"
#include "misrank/runs/encode/kept_parts.h"

namespace misrank {
namespace {

using Condition = Conditions::Condition;

std::vector<int64_t> numbers_of(std::vector<int64_t> rows, const Condition& condition, Side side) {
  for (int64_t& row : rows) row = condition.of(side)[row];
  return rows;
}

/// One task under one condition, as the numbers of its queries and of its gallery.
struct Search {
  const Task& task;
  std::vector<int64_t> queries;
  std::vector<int64_t> gallery;
  /// With --gallery relevant: for each query, its relevant items' numbers by their indices in the gallery.
  std::vector<std::map<int64_t, int64_t>> replaced = {};

  /// As (image, text).
  std::pair<int64_t, int64_t> pair(int64_t query, int64_t item) const {
    const int64_t number =
        !replaced.empty() && replaced[query].contains(item) ? replaced[query].at(item) : gallery[item];
    return task.query_side == Side::images ? std::pair(queries[query], number) : std::pair(number, queries[query]);
  }
};

/// Its similarity is the probability of the right label.
Ranking rank_label(const at::Tensor& logits, const Answers& label) {
  Ranking ranking = rank_answers(logits.data_ptr<float>(), logits.size(0), label);
  ranking.similarity = logits.softmax(0)[label.right[0]].item<float>();
  return ranking;
}

/// A run's images, as they come out of any defences.
std::vector<Item> defended_canvases(const Conditions& conditions, const Scoring& scoring) {
  std::vector<Item> canvases = conditions.canvases;
  for (const auto& defence : {scoring.target_defence, scoring.defence}) {
    for (size_t i = 0; defence && i < canvases.size(); ++i) {
      const int64_t item = conditions.canvas_items[i];
      canvases[i].pixels = [defence, item, before = canvases[i]] { return (*defence)(before.read(), item); };
      canvases[i].hash += fmt::format(" {} {}", defence->to_string(), item);
    }
  }
  return canvases;
}

class Ranker {
 public:
  Ranker(const ModelSource& model, const Dataset& dataset, const Conditions& conditions, const Scoring& scoring,
         const Machine& machine)
      : model_(model),
        dataset_(dataset),
        conditions_(conditions),
        scoring_(scoring),
        canvases_(defended_canvases(conditions, scoring)),
        machine_(machine),
        encoder_(model, machine),
        pairs_(std::ssize(dataset.items) + std::ssize(conditions.canvases)) {}

  Ranked entail(const Task& task) {
    for (const Condition& condition : conditions_.all) {
      for (const int64_t item : task.rows) pairs_.want(condition.images[item], condition.texts[item]);
    }
    fuse();
    return by_label(task, [&](const Condition& condition, int64_t item) {
      const std::span<const float> logits = pairs_(condition.images[item], condition.texts[item]);
      return at::tensor(at::ArrayRef(logits.data(), logits.size()));
    });
  }

  Ranked classify(const Task& task) {
    const EmbeddingTable logits = encode_queries(task, Encoder::Output::class_scores);
    Ranked ranked =
        by_label(task, [&](const Condition& condition, int64_t item) { return logits[{condition.images[item]}][0]; });
    if (model_.reads_images && !canvases_.empty()) {
      images_ = encode_queries(task, Encoder::Output::embeddings);
      ranked.mean_cosine = mean_cosine(task);
    }
    return ranked;
  }

  std::vector<Ranked> retrieve(const std::vector<Task>& tasks) {
    embed();
    std::vector<Search> searches;
    for (const Task& task : tasks) {
      for (const Condition& condition : conditions_.all) searches.push_back(make_search(task, condition));
    }
    if (reranks()) {
      for (const Search& one : searches) want_shortlists(one);
      fuse();
    }
    std::vector<Ranked> all(tasks.size());
    for (const Search& one : searches) {
      Ranked& ranked = all[&one.task - tasks.data()];
      ranked.conditions.push_back(reranks() ? rerank(one) : search(queries_of(one), gallery_of(one), get_answers(one)));
      if (ranked.conditions.size() > 1) continue;
      ranked.mean_cosine = mean_cosine(one.task);
      if (scoring_.false_match_rate) {
        ranked.threshold =
            match_threshold(images_.gallery(one.gallery, false), items_alike(dataset_), *scoring_.false_match_rate);
      }
    }
    return all;
  }

  void add_examples(const Task& task, Ranked& ranked) {
    if (conditions_.all.size() <= Conditions::attacked) return;
    for (const ExampleQuery& chosen :
         choose_examples(ranked.conditions[Conditions::clean], ranked.conditions[Conditions::attacked])) {
      ScoredExample& example = ranked.examples.emplace_back(ScoredExample{chosen.query});
      if (!reranks()) continue;
      const int64_t item = task.images[chosen.query];
      const int64_t caption =
          task.query_side == Side::captions ? task.rows[chosen.query] : dataset_.caption_starts()[item];
      for (const size_t condition : {Conditions::clean, Conditions::attacked}) {
        example.match.push_back(
            match(conditions_.all[condition].images[item], conditions_.all[condition].texts[caption]));
      }
    }
  }

 private:
  bool reranks() const { return model_.reranking.depth > 0 && dataset_.has_captions() && dataset_.has_gallery(); }

  Search make_search(const Task& task, const Condition& condition) const {
    const Condition& clean = conditions_.all[Conditions::clean];
    const Side side = task.gallery_side;
    Search search{task, numbers_of(task.rows, condition, task.query_side),
                  numbers_of(task.gallery, scoring_.gallery == GalleryMode::attacked ? condition : clean, side)};
    if (scoring_.gallery != GalleryMode::relevant || condition.of(side) == clean.of(side)) return search;
    const std::vector<int64_t> starts = dataset_.caption_starts();
    for (int64_t query = 0; query < std::ssize(task.rows); ++query) {
      // Every relevant item is one of the query's own rows, or a copy of one, which changes with it.
      const int64_t item = task.images[query];
      const auto [begin, end] =
          side == Side::images ? std::pair(item, item + 1) : std::pair(starts[item], starts[item + 1]);
      std::map<int64_t, int64_t> own_numbers;
      for (int64_t row = begin; row < end; ++row) own_numbers.try_emplace(clean.of(side)[row], condition.of(side)[row]);
      std::map<int64_t, int64_t>& replaced = search.replaced.emplace_back();
      for (const int64_t row : task.answers(query).right) {
        replaced[row] = row >= begin && row < end ? condition.of(side)[row] : own_numbers.at(clean.of(side)[row]);
      }
    }
    return search;
  }

  /// The task's answers, with the similarities of any items that the search replaces.
  std::function<Answers(int64_t query)> get_answers(const Search& one) const {
    if (one.replaced.empty()) return one.task.answers;
    const at::Tensor queries = queries_of(one);
    std::vector<Answers> all;
    for (int64_t query = 0; query < queries.size(0); ++query) {
      Answers& answers = all.emplace_back(one.task.answers(query));
      std::vector<int64_t> numbers = answers.right;
      for (int64_t& number : numbers) number = one.replaced[query].at(number);
      Gallery(table(one.task.gallery_side)[numbers])
          .for_each_query(queries.narrow(0, query, 1),
                          [&](int64_t, float* row) { answers.similarities.assign(row, row + numbers.size()); });
    }
    return [all = std::move(all)](int64_t query) { return all[query]; };
  }

  double match(int64_t image, int64_t text) {
    const at::NoGradGuard no_gradients;
    const Model& model = encoder_.model();
    const Tokens tokens = model.tokenize(std::vector{conditions_.texts[text]});
    const Fusion::Reader reader = model.fusion->look_at(model.fusion->image_states(read({image}).to(model.device))[0]);
    return model.fusion->probabilities(reader(model.fusion->text_states(tokens), tokens.sequences)).item<double>();
  }

  Ranked by_label(const Task& task, const std::function<at::Tensor(const Condition&, int64_t item)>& logits) const {
    Ranked ranked;
    for (const Condition& condition : conditions_.all) {
      std::vector<Ranking>& rankings = ranked.conditions.emplace_back();
      for (int64_t query = 0; query < std::ssize(task.rows); ++query) {
        rankings.push_back(rank_label(logits(condition, task.rows[query]), task.answers(query)));
      }
    }
    return ranked;
  }

  Prepare prepare_canvas() const {
    return [this](const at::Tensor& image) {
      return model_.preprocessing.keeps(image, conditions_.native) ? image : model_.preprocessing(image);
    };
  }

  /// Where there is no gallery, the other items' rows stay zero.
  EmbeddingTable encode_queries(const Task& task, Encoder::Output output) {
    const std::vector<int64_t> numbers = numbers_of(task.rows, conditions_.all[0], Side::images);
    const at::Tensor rows = encoder_.clean_images(dataset_.items_at(numbers), output);
    return {std::ssize(dataset_.items),
            at::zeros({std::ssize(dataset_.items), rows.size(1)}).index_copy_(0, at::tensor(numbers), rows),
            encoder_.images(canvases_, prepare_canvas(), output)};
  }

  /// A native canvas that nothing has changed is its original, whose embedding is known.
  at::Tensor encode_canvases() {
    const bool may_be_originals =
        conditions_.native && !scoring_.defence && !scoring_.target_defence && model_.stored.empty();
    if (!may_be_originals) return encoder_.images(canvases_, prepare_canvas());
    std::vector<uint8_t> is_original(canvases_.size());
    const Condition& unperturbed = conditions_.all[Conditions::unperturbed];
    for_each_index(std::ssize(canvases_), [&](int64_t i) {
      const int64_t item = conditions_.canvas_items[i];
      is_original[i] = unperturbed.images[item] == std::ssize(dataset_.items) + i &&
                       hash_pixels(canvases_[i].read()) == dataset_.items[item].pixel_hash;
    });
    std::vector<Item> changed;
    std::vector<int64_t> numbers;  // in a table whose saved rows are the changed canvases
    for (size_t i = 0; i < canvases_.size(); ++i) {
      numbers.push_back(is_original[i] != 0 ? conditions_.all[Conditions::clean].images[conditions_.canvas_items[i]]
                                            : std::ssize(dataset_.items) + std::ssize(changed));
      if (is_original[i] == 0) changed.push_back(canvases_[i]);
    }
    EmbeddingTable known = images_;
    known.saved = encoder_.images(changed, prepare_canvas());
    return known[numbers];
  }

  void embed() {
    images_ = clean_table(encoder_, model_, dataset_, Side::images);
    images_.saved = encode_canvases();
    if (!dataset_.has_captions()) return;
    texts_ = clean_table(encoder_, model_, dataset_, Side::captions);
    texts_.saved = encoder_.texts({conditions_.texts.begin() + conditions_.clean_texts, conditions_.texts.end()});
  }

  const EmbeddingTable& table(Side side) const { return side == Side::images ? images_ : texts_; }
  at::Tensor queries_of(const Search& one) const { return table(one.task.query_side)[one.queries]; }
  Gallery gallery_of(const Search& one) const { return table(one.task.gallery_side).gallery(one.gallery); }

  std::optional<double> mean_cosine(const Task& task) const {
    if (conditions_.all.size() <= Conditions::attacked) return std::nullopt;
    const auto rows = [&](size_t condition) {
      return table(task.query_side)[numbers_of(task.rows, conditions_.all[condition], task.query_side)];
    };
    return rows(0).mul_(rows(Conditions::attacked)).sum(1).mean().item<double>();
  }

  void want_shortlists(const Search& one) {
    const auto lists = shortlists(queries_of(one), gallery_of(one), model_.reranking.depth, get_answers(one));
    for (int64_t query = 0; query < std::ssize(lists); ++query) {
      for (const int32_t item : lists[query]) {
        const auto [image, text] = one.pair(query, item);
        pairs_.want(image, text);
      }
    }
  }

  std::vector<Ranking> rerank(const Search& one) const {
    const auto score = [&](int64_t query, int64_t item, float cosine) {
      const auto [image, text] = one.pair(query, item);
      return pairs_(image, text)[0] + (model_.reranking.adds_cosine ? cosine : 0);
    };
    return search_and_rerank(queries_of(one), gallery_of(one), get_answers(one), model_.reranking.depth, score);
  }

  /// Those images as the model reads them.
  at::Tensor read(const std::vector<int64_t>& numbers) const {
    std::vector<Item> originals;
    std::vector<Item> canvases;  // which follow them
    for (const int64_t number : numbers) {
      const int64_t canvas = number - std::ssize(dataset_.items);
      (canvas < 0 ? originals : canvases).push_back(canvas < 0 ? dataset_.items[number] : canvases_[canvas]);
    }
    std::vector<at::Tensor> parts;
    for (const auto& groups : {read_images(originals, model_.preprocessing), read_images(canvases, prepare_canvas())}) {
      for (const ImageGroup& group : groups) parts.push_back(group.images);
    }
    return to_unit_range(at::cat(parts));
  }

  /// Spells out those images, with the texts that are wanted for each.
  std::string describe_pairs(const std::vector<int64_t>& numbers) const {
    std::string listing;
    for (const int64_t number : numbers) {
      const int64_t canvas = number - std::ssize(dataset_.items);
      listing += canvas < 0 ? " original " + dataset_.items[number].hash : " saved " + canvases_[canvas].hash;
      for (const int32_t text : pairs_.texts_of(number)) listing += hash_bytes(conditions_.texts[text]);
    }
    return listing;
  }

  void fuse() {
    const std::vector<std::vector<int64_t>> batches = pairs_.batches(machine_.batch);
    int64_t total = 0;
    for (const std::vector<int64_t>& images : batches) total += pairs_.count(images);
    Progress progress("Reading pairs with " + model_.name, static_cast<double>(total));
    int64_t done = 0;
    const auto report = [&](int64_t pairs) { progress.update(static_cast<double>(done += pairs)); };
    const auto make = [&](int64_t part) {
      return pairs_.fuse(encoder_.model(), batches[part], read(batches[part]), conditions_.texts, report);
    };
    const auto restore = [&](int64_t part, const at::Tensor& logits) {
      pairs_.restore(batches[part], logits);
      report(logits.size(0));
    };
    do_parts({"pairs", std::ssize(batches), [&](int64_t part) { return describe_pairs(batches[part]); }, make, restore},
             model_, machine_);
  }

  const ModelSource& model_;
  const Dataset& dataset_;
  const Conditions& conditions_;
  const Scoring& scoring_;
  std::vector<Item> canvases_;
  const Machine& machine_;
  Encoder encoder_;
  PairLogits pairs_;
  EmbeddingTable images_;
  EmbeddingTable texts_;
};

}  // namespace

std::vector<Ranked> rank_conditions(const ModelSource& model, const Dataset& dataset, const std::vector<Task>& tasks,
                                    const Conditions& conditions, const Scoring& scoring, const Machine& machine) {
  Ranker ranker(model, dataset, conditions, scoring, machine);
  std::vector<Ranked> all =
      dataset.has_gallery()
          ? ranker.retrieve(tasks)
          : std::vector{dataset.is_entailment() ? ranker.entail(tasks.front()) : ranker.classify(tasks.front())};
  for (size_t i = 0; i < tasks.size(); ++i) ranker.add_examples(tasks[i], all[i]);
  return all;
}

}  // namespace misrank
