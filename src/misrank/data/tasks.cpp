#include "misrank/data/tasks.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <set>
#include <tuple>

#include "misrank/base/error.h"
#include "misrank/base/progress.h"
#include "misrank/base/random.h"
#include "misrank/text/words.h"

namespace misrank {
namespace {

/// Rows grouped by a key, in eight bytes a row.
class Groups {
 public:
  template <typename Key>
  explicit Groups(const std::vector<Key>& keys) : first_(keys.size()), next_(keys.size(), -1) {
    std::vector<std::pair<size_t, int32_t>> order;  // by hash first, which is quicker than by key
    order.reserve(keys.size());
    for (const Key key : keys) order.emplace_back(std::hash<Key>()(key), order.size());
    std::ranges::sort(order, [&](const auto& a, const auto& b) {
      return std::tie(a.first, keys[a.second], a.second) < std::tie(b.first, keys[b.second], b.second);
    });
    for (size_t i = 0; i < order.size(); ++i) {
      const int32_t row = order[i].second;
      const bool follows = i > 0 && order[i - 1].first == order[i].first && keys[order[i - 1].second] == keys[row];
      first_[row] = follows ? first_[order[i - 1].second] : row;
      if (follows) next_[order[i - 1].second] = row;
    }
  }

  /// The rows that share a key with any of these, in order.
  std::vector<int64_t> with(std::vector<int64_t> rows) const {
    for (int64_t& row : rows) row = first_[row];
    std::ranges::sort(rows);
    rows.erase(std::ranges::unique(rows).begin(), rows.end());
    std::vector<int64_t> all;
    for (const int64_t first : rows) {
      for (int64_t row = first; row >= 0; row = next_[row]) all.push_back(row);
    }
    std::ranges::sort(all);
    return all;
  }

 private:
  std::vector<int32_t> first_;  // of each row's group
  std::vector<int32_t> next_;   // in it, or -1
};

template <typename Key>
std::shared_ptr<const Groups> group_items(const Dataset& dataset, const auto& key) {
  std::vector<Key> keys;
  keys.reserve(dataset.items.size());
  for (const Item& item : dataset.items) keys.push_back(item.*key);
  return std::make_shared<const Groups>(keys);
}

std::shared_ptr<const Groups> group_images(const Dataset& dataset) {
  return group_items<uint64_t>(dataset, &Item::pixel_hash);
}

std::shared_ptr<const Groups> group_captions(const Dataset& dataset) {
  std::vector<std::string_view> keys;
  for (const Item& item : dataset.items) keys.insert(keys.end(), item.captions.begin(), item.captions.end());
  return std::make_shared<const Groups>(keys);
}

std::vector<int64_t> range(int64_t begin, int64_t end) {
  std::vector<int64_t> numbers(end - begin);
  std::iota(numbers.begin(), numbers.end(), begin);
  return numbers;
}

void require_distinct_images(const Dataset& dataset) {
  const auto is_copy = [&](const Item& item) { return item.pixel_hash == dataset.items.front().pixel_hash; };
  if (std::ranges::all_of(dataset.items, is_copy)) {
    throw InputError("All {} images have the same pixels, so no search could fail. Add other images.",
                     dataset.items.size());
  }
}

/// Captions that differ only in case, spacing or punctuation are alike.
void require_distinct_captions(const Dataset& dataset) {
  const auto normalize_captions = [](const Item& item) {
    std::set<std::string> texts;
    for (const std::string& caption : item.captions) {
      std::string text;
      for (const Word& word : split_caption(caption).words) text += word.lower + ' ';
      texts.insert(text.empty() ? caption : text);
    }
    return texts;
  };
  const std::set<std::string> first = normalize_captions(dataset.items.front());
  if (std::ranges::all_of(dataset.items, [&](const Item& item) { return normalize_captions(item) == first; })) {
    throw InputError(
        "All {} images have the same captions, such as {:?}, so no caption identifies an image. Give each image its "
        "own captions, and check that the right column was read.",
        dataset.items.size(), dataset.items.front().captions.front());
  }
}

std::vector<Task> caption_tasks(const Dataset& dataset, const std::vector<int64_t>& items) {
  require_distinct_images(dataset);
  require_distinct_captions(dataset);
  const std::vector<int64_t> starts = dataset.caption_starts();
  std::vector<int64_t> captions;
  std::vector<int64_t> owners;
  for (const int64_t item : items) {
    for (int64_t row = starts[item]; row < starts[item + 1]; ++row) captions.push_back(row);
    owners.resize(captions.size(), item);
  }
  const auto same_text = group_captions(dataset);
  const auto same_image = group_images(dataset);
  const auto its_captions = [=](int64_t query) {
    return Answers{same_text->with(range(starts[items[query]], starts[items[query] + 1]))};
  };
  const auto its_image = [=](int64_t query) { return Answers{same_image->with({owners[query]})}; };
  return {{"image_to_text", Side::images, Side::captions, items, range(0, starts.back()), its_captions},
          {"text_to_image", Side::captions, Side::images, captions, range(0, std::ssize(dataset.items)), its_image,
           owners}};
}

/// Makes junk of the relevant items that have the query's own pixels: finding those says nothing about a model.
Answers exclude_query_copies(Answers answers, const Dataset& dataset, int64_t query) {
  std::ranges::copy_if(answers.right, std::back_inserter(answers.junk),
                       [&](int64_t item) { return dataset.items[item].pixel_hash == dataset.items[query].pixel_hash; });
  std::ranges::sort(answers.junk);
  answers.junk.erase(std::ranges::unique(answers.junk).begin(), answers.junk.end());
  return answers;
}

/// `listed` gives an item's right answers and junk, as items in order. Those outside the gallery are dropped.
Task image_task(std::string name, const Dataset& dataset, const std::vector<int64_t>& items,
                const std::function<Answers(int64_t item)>& listed) {
  const std::vector<int64_t> gallery = gallery_items(dataset);
  std::vector<int64_t> places(dataset.items.size(), -1);
  for (int64_t place = 0; place < std::ssize(gallery); ++place) places[gallery[place]] = place;
  const auto answers = [=, same_image = group_images(dataset)](int64_t query) {
    Answers found = listed(items[query]);
    const auto is_left_out = [&](int64_t item) {
      return places[item] < 0 || std::ranges::binary_search(found.junk, item);
    };
    std::erase_if(found.right, is_left_out);
    found.right = same_image->with(found.right);
    std::erase_if(found.right, is_left_out);
    for (std::vector<int64_t>* list : {&found.right, &found.junk}) {
      for (int64_t& item : *list) item = places[item];
      std::erase(*list, -1);
    }
    return found;
  };
  return {.name = std::move(name), .rows = items, .gallery = gallery, .answers = answers};
}

Task class_task(const Dataset& dataset, const std::vector<int64_t>& items) {
  std::vector<int64_t> always_junk = range(0, std::ssize(dataset.items));
  std::erase_if(always_junk, [&](int64_t item) { return dataset.items[item].role != Role::junk; });
  return image_task(
      "image_to_image", dataset, items,
      [&dataset, always_junk, same_class = group_items<std::string_view>(dataset, &Item::label)](int64_t item) {
        const std::string& camera = dataset.items[item].camera;
        Answers answers{same_class->with({item})};
        std::vector<int64_t> own;
        std::ranges::copy_if(answers.right, std::back_inserter(own),
                             [&](int64_t other) { return !camera.empty() && dataset.items[other].camera == camera; });
        std::ranges::set_union(always_junk, own, std::back_inserter(answers.junk));
        return exclude_query_copies(std::move(answers), dataset, item);
      });
}

std::vector<Task> retrieval_tasks(const Dataset& dataset, const std::vector<int64_t>& items) {
  if (dataset.has_captions()) return caption_tasks(dataset, items);
  std::vector<Task> tasks;
  for (const Truth& truth : dataset.truths) {
    tasks.push_back(image_task("image_to_image", dataset, items, [&](int64_t item) {
      return dataset.excludes_query_copies ? exclude_query_copies(truth.answers[item], dataset, item)
                                           : truth.answers[item];
    }));
    tasks.back().protocol = truth.protocol;
  }
  if (tasks.empty()) tasks.push_back(class_task(dataset, items));
  std::erase_if(tasks, [&](const Task& task) {
    return std::ranges::all_of(range(0, std::ssize(items)),
                               [&](int64_t query) { return task.answers(query).right.empty(); });
  });
  if (tasks.empty()) {
    throw InputError(
        "No query has another image of its class to find, and its own copies do not count. Add images, or take more "
        "queries.");
  }
  const auto can_fail = [&task = tasks.front()](int64_t query) {
    const Answers answers = task.answers(query);
    return !answers.right.empty() && answers.right.size() + answers.junk.size() < task.gallery.size();
  };
  if (std::ranges::none_of(range(0, std::ssize(items)), can_fail)) {
    throw InputError(
        "The gallery has no wrong answer for any query, so no model could fail. Give the images two or more classes.");
  }
  return tasks;
}

/// The right answer is the number of the item's label.
Task label_task(const Dataset& dataset, const std::vector<int64_t>& items) {
  const auto alike = items_alike(dataset);
  const bool entailment = dataset.is_entailment();
  std::vector<int64_t> labels;
  std::vector<int64_t> photos;
  for (const int64_t item : items) {
    const std::string& label = dataset.items[item].label;
    labels.push_back(entailment ? std::ranges::find(entailment_labels, label) - entailment_labels.begin()
                                : std::stol(label));
    photos.push_back(alike(item).front());
  }
  return {.name = entailment ? "entailment" : "classification",
          .rows = items,
          .gallery = range(0, entailment ? std::ssize(entailment_labels) : std::ssize(dataset.classes)),
          .answers = [=](int64_t query) { return Answers{{labels[query]}}; },
          .photos = photos};
}

}  // namespace

std::function<std::vector<int64_t>(int64_t)> items_alike(const Dataset& dataset) {
  return [same_image = group_images(dataset)](int64_t item) { return same_image->with({item}); };
}

std::vector<Task> make_tasks(const Dataset& dataset, const std::vector<int64_t>& items) {
  if (dataset.kind == Dataset::Kind::retrieval) return retrieval_tasks(dataset, items);
  if (dataset.kind != Dataset::Kind::copies) return {label_task(dataset, items)};
  require_distinct_images(dataset);
  return {image_task("copy_detection", dataset, items, [](int64_t item) { return Answers{{item}}; })};
}

std::vector<int64_t> gallery_items(const Dataset& dataset) {
  std::vector<int64_t> items = range(0, std::ssize(dataset.items));
  std::erase_if(items, [&](int64_t item) { return dataset.items[item].role == Role::query; });
  return items;
}

std::vector<int64_t> choose_items(const Dataset& dataset, std::optional<int64_t> limit, std::optional<int64_t> sample,
                                  uint64_t seed, bool for_attack) {
  std::vector<int64_t> pool = range(0, std::ssize(dataset.items));
  std::erase_if(pool, [&](int64_t item) { return !dataset.items[item].is_query(); });
  if (pool.empty()) throw InputError("The data has no queries. Give some images the role query.");
  if (for_attack && dataset.is_entailment()) {
    std::erase_if(pool, [&](int64_t item) { return dataset.items[item].label != "entailment"; });
    if (pool.empty()) {
      throw InputError("The data has no pair labelled entailment, and only those are attacked. Add some.");
    }
  }
  const int64_t size = std::ssize(pool);
  const int64_t count = sample.value_or(limit.value_or(size));
  if (count > size) {
    notice(fmt::format("The data has only {} {}, so all of them are queries.", size,
                       dataset.is_entailment()            ? "such pairs"
                       : size < std::ssize(dataset.items) ? "query images"
                                                          : "images"));
  }
  if (!sample || count >= size) return {pool.begin(), pool.begin() + std::min(count, size)};

  constexpr uint64_t own_stream = -1;  // items use their indices
  std::vector<int64_t> items = Random(seed, own_stream).choose(count, size);
  for (int64_t& item : items) item = pool[item];
  std::ranges::sort(items);
  return items;
}

}  // namespace misrank
