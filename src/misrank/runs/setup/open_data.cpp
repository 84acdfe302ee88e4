#include "misrank/runs/setup/open_data.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>
#include <span>
#include <unordered_map>

#include "misrank/base/parallel.h"
#include "misrank/base/progress.h"
#include "misrank/runs/setup/cache.h"
#include "misrank/runs/setup/team.h"

namespace misrank {
namespace {

/// Hashes a data set's images, and decodes those that the cache has not seen. A bad one is left with no hash.
class ImageCheck {
 public:
  explicit ImageCheck(Dataset& dataset) {
    std::vector<std::pair<Item*, const Item*>> repeats;  // entailment has many items for a file
    std::unordered_map<std::string_view, Item*> first_with;
    for (Item& item : dataset.items) {
      if (item.pixels) continue;  // it was hashed when it was read
      Item* first = item.box ? &item : first_with.try_emplace(item.image, &item).first->second;
      if (first == &item) files_.push_back(&item);
      if (first != &item) repeats.emplace_back(&item, first);
    }
    hash_all();
    decode_all();
    for (const auto& [file, problem] : problems_) files_[file]->hash.clear();
    for (const auto& [item, first] : repeats)
      std::tie(item->hash, item->pixel_hash) = std::tie(first->hash, first->pixel_hash);
    dataset.is_checked = true;
  }

  std::vector<std::string> problems() const {
    std::vector<std::string> all;
    all.reserve(problems_.size());
    for (const auto& [file, problem] : problems_) all.push_back(problem);
    return all;
  }

  void refuse(std::string_view remedy) const { refuse_problems(problems(), files_.size(), "images", remedy); }

 private:
  /// Runs `check` on those files, and notes the first thing that is wrong with each.
  void check_each(int64_t begin, int64_t end, Progress& progress, const std::function<void(Item&)>& check) {
    constexpr int64_t together = 64;
    for (int64_t first = begin; first < end; first += together) {
      progress.update(static_cast<double>(first));
      for_each_index(std::min(together, end - first), [&](int64_t i) {
        try {
          check(*files_[first + i]);
        } catch (const InputError& error) {
          const std::lock_guard lock(noting_);
          problems_.try_emplace(first + i, error.what());
        }
      });
    }
  }

  void hash_all() {
    Progress progress("Reading images", static_cast<double>(files_.size()));
    check_each(0, std::ssize(files_), progress, [](Item& item) {
      if (std::error_code unreadable; !fs::is_regular_file(item.image, unreadable)) {
        throw InputError("{}: there is no such file. Restore it, or name the images' folder with --images.",
                         item.image);
      }
      item.hash = hash_file(item.image);
      if (item.box) item.hash = hash_bytes(fmt::format("{} {}", item.hash, *item.box));
    });
  }

  /// The cache has the pixel hashes of each block that had no bad image, which is also how a team shares this out.
  void decode_all() {
    constexpr int64_t block = 1024;
    const int64_t count = std::ssize(files_);
    Progress progress("Checking images", static_cast<double>(count));
    Team().share(fmt::format("decode {}", count), (count + block - 1) / block, [&](int64_t part) {
      const int64_t begin = part * block;
      const int64_t end = std::min(begin + block, count);
      std::string key = "pixel hashes";
      for (int64_t file = begin; file < end; ++file) key += ' ' + files_[file]->hash;
      // The cache holds floats, so each byte of a hash becomes one.
      std::vector<uint64_t> hashes(end - begin);
      const at::Tensor bytes = at::from_blob(hashes.data(), {std::ssize(hashes), sizeof(uint64_t)}, at::kByte);
      if (const auto cached = read_cached(key)) {
        bytes.copy_(*cached);
        for (int64_t file = begin; file < end; ++file) files_[file]->pixel_hash = hashes[file - begin];
        return;
      }
      check_each(begin, end, progress, [](Item& item) {
        if (!item.hash.empty()) item.pixel_hash = hash_pixels(item.read());
      });
      for (int64_t file = begin; file < end; ++file) hashes[file - begin] = files_[file]->pixel_hash;
      if (problems_.lower_bound(begin) == problems_.lower_bound(end)) write_cached(key, bytes.to(at::kFloat));
    });
  }

  std::vector<Item*> files_;
  std::map<int64_t, std::string> problems_;  // by file
  std::mutex noting_;
};

/// A query that found its own copy would flatter every score, so the tasks leave those out.
std::string describe_query_copies(const Dataset& dataset) {
  if (dataset.kind != Dataset::Kind::retrieval || dataset.has_captions() || !dataset.truths.empty()) return "";
  std::unordered_map<uint64_t, const Item*> queries;
  for (const Item& item : dataset.items) {
    if (item.is_query()) queries.try_emplace(item.pixel_hash, &item);
  }
  const auto copy_count = std::ranges::count_if(dataset.items, [&](const Item& item) {
    const auto query = queries.find(item.pixel_hash);
    return item.role != Role::query && query != queries.end() && !item.is_same(*query->second);
  });
  return copy_count == 0 ? ""
                         : fmt::format(
                               ". {} gallery file(s) are exact copies of queries, and never count as their "
                               "right answers",
                               copy_count);
}

void skip_bad_images(Dataset& dataset) {
  const ImageCheck check(dataset);
  const auto is_bad = [](const Item& item) { return item.hash.empty(); };
  if (std::ssize(dataset.items) - std::ranges::count_if(dataset.items, is_bad) < 2) check.refuse("");
  dataset.skipped = check.problems();
  if (dataset.skipped.empty()) return;
  dataset.remove(is_bad);
  notice(fmt::format("Skipping {} bad image(s):\n  {}", dataset.skipped.size(), fmt::join(dataset.skipped, "\n  ")));
  dataset.description += fmt::format(", less {} bad image(s)", dataset.skipped.size());
}

}  // namespace

void refuse_problems(const std::vector<std::string>& problems, size_t count, std::string_view what,
                     std::string_view remedy) {
  if (problems.empty()) return;
  const size_t shown = problems.size() == count ? 20 : count;  // if all are bad, one cause is likely
  throw InputError("{} of the {} {} cannot be used.{}\n  {}{}", problems.size(), count, what,
                   problems.size() < count ? remedy : "",
                   fmt::join(std::span(problems).first(std::min(shown, problems.size())), "\n  "),
                   problems.size() > shown ? fmt::format("\n  and {} more.", problems.size() - shown) : "");
}

Dataset open_dataset(const Options& options, DataUse use) {
  if (!options.read_data) {
    if (!options.data) throw InputError("Name the data with --data.");
    Dataset dataset = read_dataset({*options.data, options.images, options.split, options.protocol,
                                    use == DataUse::training, use == DataUse::saved_run});
    if (dataset.items.size() < (dataset.has_gallery() ? 2 : 1)) {
      throw InputError("{}: has {} image(s), and retrieval needs at least two.", *options.data, dataset.items.size());
    }
    if (options.skip_bad) skip_bad_images(dataset);
    return dataset;
  }
  if (options.images || options.split || options.protocol || options.skip_bad) {
    throw InputError("--images, --split, --protocol and --skip-bad would do nothing for a sequence. Remove them.");
  }
  return options.read_data();
}

void check_images(Dataset& dataset) {
  if (!dataset.is_checked) ImageCheck(dataset).refuse(" Mend them, or go on without them by --skip-bad.");
  notice("Data: " + dataset.description + describe_query_copies(dataset));
}

}  // namespace misrank
