#include "misrank/runs/encode/embedding_table.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <numeric>

#include "misrank/load/stored_embeddings.h"

namespace misrank {

at::Tensor EmbeddingTable::operator[](at::IntArrayRef numbers) const {
  struct Part {
    std::vector<int64_t> places;
    std::vector<int64_t> rows;
  };
  enum Source : uint8_t { in_memory, in_file, in_run };
  const auto find = [&](int64_t number) -> std::pair<Source, int64_t> {
    if (number >= size) return {in_run, number - size};
    if (!stored) return {in_memory, number};
    if (stored->places[number] >= 0) return {in_file, stored->places[number]};
    return {in_memory, std::ranges::lower_bound(unstored, number) - unstored.begin()};
  };
  std::array<Part, 3> parts;
  for (int64_t place = 0; place < std::ssize(numbers); ++place) {
    const auto [source, row] = find(numbers[place]);
    parts[source].places.push_back(place);
    parts[source].rows.push_back(row);
  }
  at::Tensor all;
  for (const Source source : {in_memory, in_file, in_run}) {
    const auto& [places, rows] = parts[source];
    if (places.empty()) continue;
    at::Tensor found =
        source == in_file ? stored->read(rows) : (source == in_run ? saved : encoded).index_select(0, at::tensor(rows));
    if (places.size() == numbers.size()) return found;
    if (!all.defined()) all = at::empty({std::ssize(numbers), found.size(1)});
    all.index_copy_(0, at::tensor(places), found);
  }
  return all;
}

Gallery EmbeddingTable::gallery(const std::vector<int64_t>& numbers, bool with_distractors) const {
  const int64_t own = std::ssize(numbers);
  const auto rows = [this, &numbers, own](int64_t begin, int64_t end) {
    const auto listed = [&] { return (*this)[at::IntArrayRef(numbers).slice(begin, std::min(end, own) - begin)]; };
    if (end <= own) return listed();
    std::vector<int64_t> beyond(end - std::max(begin, own));
    std::iota(beyond.begin(), beyond.end(), stored->listed + std::max(begin, own) - own);
    return begin >= own ? stored->read(beyond) : at::cat({listed(), stored->read(beyond)});
  };
  return {own + (stored && with_distractors ? stored->distractors() : 0), rows};
}

EmbeddingTable clean_table(Encoder& encoder, const ModelSource& model, const Dataset& dataset, Side side) {
  if (!model.stored.contains(side)) {
    const at::Tensor rows =
        side == Side::images ? encoder.clean_images(dataset.items) : encoder.clean_captions(dataset);
    return {rows.size(0), rows};
  }
  EmbeddingTable table{
      .size = std::ssize(model.stored.at(side)->places), .encoded = {}, .stored = model.stored.at(side)};
  for (int64_t number = 0; number < table.size; ++number) {
    if (table.stored->places[number] < 0) table.unstored.push_back(number);
  }
  table.encoded = encoder.clean_images(dataset.items_at(table.unstored));
  return table;
}

int64_t count_distractors(const ModelSource& model, Side side) {
  return model.stored.contains(side) ? model.stored.at(side)->distractors() : 0;
}

}  // namespace misrank
