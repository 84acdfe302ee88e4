#pragma once

#include <functional>

#include "misrank/base/side.h"
#include "misrank/data/dataset.h"
#include "misrank/metrics/ranks.h"

namespace misrank {

/// A search problem over a data set's rows: its items, or all of their captions in turn. For entailment and
/// classification the gallery is the labels.
struct Task {
  std::string name;
  Side query_side = Side::images;
  Side gallery_side = Side::images;
  std::vector<int64_t> rows;                      // of the queries
  std::vector<int64_t> gallery;                   // its rows
  std::function<Answers(int64_t query)> answers;  // as places in that
  std::vector<int64_t> images = rows;             // the item that each query belongs to
  std::vector<int64_t> photos = images;           // the same for queries that share a photo
  std::string protocol = {};                      // where a data set has several

  /// The row at a place in the search. Distractors follow the gallery there, and count down from -1 here.
  int64_t row_at(int64_t place) const {
    return place < std::ssize(gallery) ? gallery[place] : std::ssize(gallery) - 1 - place;
  }
  std::string full_name() const { return protocol.empty() ? name : name + '/' + protocol; }
};

/// The tasks whose queries are the given items or their captions. The gallery is always whole. The images must have
/// been hashed: a gallery item identical to a right answer is right too, unless it is a copy of the query in a search
/// by class. Throws if no query has a right answer, or none could fail.
std::vector<Task> make_tasks(const Dataset& dataset, const std::vector<int64_t>& items);

/// The items that a search of images looks through.
std::vector<int64_t> gallery_items(const Dataset& dataset);

/// The first `limit` queries, or `sample` of them drawn by `seed`, or all; in order. Of entailment pairs, only entailed
/// ones are `for_attack`.
std::vector<int64_t> choose_items(const Dataset& dataset, std::optional<int64_t> limit, std::optional<int64_t> sample,
                                  uint64_t seed, bool for_attack);

/// For an item, all the items with its image, in order. The images must have been hashed.
std::function<std::vector<int64_t>(int64_t)> items_alike(const Dataset& dataset);

}  // namespace misrank
