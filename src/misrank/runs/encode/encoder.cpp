#include "misrank/runs/encode/encoder.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "misrank/base/error.h"
#include "misrank/base/progress.h"
#include "misrank/runs/encode/kept_parts.h"

namespace misrank {
namespace {

constexpr int64_t cached_rows = 512;       // in one file, so an interrupted gallery loses little
constexpr int64_t captions_per_image = 4;  // about as many tokens

std::string name_of(Encoder::Output output) {
  return output == Encoder::Output::embeddings ? "images" : "class scores";
}

at::Tensor embed_texts(const Model& model, const std::vector<std::string>& texts) { return model.encode_text(texts); }

std::vector<std::string> hashes_of(const std::vector<Item>& items) {
  std::vector<std::string> hashes(items.size());
  std::ranges::transform(items, hashes.begin(), &Item::hash);
  return hashes;
}

std::vector<std::string> hashes_of(std::vector<std::string> texts) {
  std::ranges::transform(texts, texts.begin(), hash_bytes);
  return texts;
}

}  // namespace

Encoder::Encoder(const ModelSource& source, const Machine& machine)
    : source_(source), machine_(machine), text_parts_(captions_per_image * machine.batch) {}

const Model& Encoder::model(Towers towers) {
  const auto lacks = [&](const Model& loaded) {
    return (towers.images && source_.reads_images && !loaded.image) ||
           (towers.texts && source_.reads_text && !loaded.reads_text());
  };
  if (!model_ || lacks(*model_)) {
    model_.reset();
    model_ = source_.load(machine_.scoring, towers);
  }
  return *model_;
}

Encoder::Encode Encoder::image_encoder(const std::vector<Item>& items, const Prepare& prepare, Output output) {
  return [this, &items, prepare, output](int64_t begin, int64_t end, const Deliver& deliver) {
    const auto item = [&](int64_t place) -> const Item& { return items[place]; };
    ImageStream stream({item, prepare, machine_.batch_for(source_.preprocessing), machine_.most_pixels,
                        !machine_.scoring.device.is_cpu()},
                       begin, end);
    for (auto groups = stream.next(); !groups.empty(); groups = stream.next()) {
      for (const ImageGroup& group : groups) {
        const Model& reader = model({.texts = false});
        image_parts_.run(group.images.size(0), [&](int64_t first, int64_t count) {
          const at::Tensor images = to_unit_range(group.images.narrow(0, first, count).to(reader.device));
          deliver(at::tensor(group.places).narrow(0, first, count),
                  output == Output::embeddings ? reader.encode_image(images) : reader.classify(images));
        });
      }
    }
  };
}

Encoder::Encode Encoder::text_encoder(const std::vector<std::string>& texts, const Measure& measure) {
  return [this, &texts, measure](int64_t begin, int64_t end, const Deliver& deliver) {
    const Model& reader = model({.images = false});
    text_parts_.run(end - begin, [&](int64_t offset, int64_t count) {
      const auto first = texts.begin() + begin + offset;
      deliver(at::arange(count) + (begin + offset), measure(reader, std::vector(first, first + count)));
    });
  };
}

at::Tensor Encoder::encode_all(const std::string& what, const Encode& encode, const std::vector<std::string>& hashes) {
  const int64_t count = std::ssize(hashes);
  Progress progress(fmt::format("Encoding {} with {}", what, source_.name), static_cast<double>(count));
  const at::NoGradGuard no_gradients;
  at::Tensor rows;
  int64_t done = 0;
  const auto place = [&](const at::Tensor& places, const at::Tensor& part) {
    if (!rows.defined()) rows = at::empty({count, part.size(1)});
    if (part.size(1) != rows.size(1)) {
      throw InputError("{} gave rows of width {} and of width {}. Pool its output, or give it one image size.",
                       source_.name, rows.size(1), part.size(1));
    }
    rows.index_copy_(0, places, part.cpu());
    progress.update(static_cast<double>(done += part.size(0)));
  };
  const auto first = [&](int64_t part) { return std::min(part * cached_rows, count); };
  const Parts parts{
      .what = what,
      .count = (count + cached_rows - 1) / cached_rows,
      .key =
          [&](int64_t part) {
            return fmt::to_string(fmt::join(hashes.begin() + first(part), hashes.begin() + first(part + 1), ""));
          },
      .make =
          [&](int64_t part) {
            encode(first(part), first(part + 1), place);
            return rows.slice(0, first(part), first(part + 1));
          },
      .restore = [&](int64_t part, const at::Tensor& kept) { place(at::arange(first(part), first(part + 1)), kept); }};
  const int64_t cached = do_parts(parts, source_, machine_);
  if (cached > 0) notice(fmt::format("{}: {} of {} {} came from the cache.", source_.name, cached, count, what));
  return rows;
}

at::Tensor Encoder::encode_clean(const std::string& what, const Encode& encode,
                                 const std::vector<std::string>& hashes) {
  if (machine_.remembered.model != source_.hash) machine_.remembered = {source_.hash, {}};
  at::Tensor& rows = machine_.remembered.rows[what + hash_bytes(fmt::to_string(fmt::join(hashes, "")))];
  if (!rows.defined()) rows = encode_all(what, encode, hashes);
  return rows;
}

at::Tensor Encoder::clean_images(const std::vector<Item>& items, Output output) {
  return encode_clean(name_of(output), image_encoder(items, source_.preprocessing, output), hashes_of(items));
}

at::Tensor Encoder::clean_captions(const Dataset& dataset) {
  const std::vector<std::string> captions = dataset.captions();
  return encode_clean("captions", text_encoder(captions, embed_texts), hashes_of(captions));
}

at::Tensor Encoder::images(const std::vector<Item>& files, const Prepare& prepare, Output output) {
  return encode_all("saved " + name_of(output), image_encoder(files, prepare, output), hashes_of(files));
}

at::Tensor Encoder::texts(const std::vector<std::string>& texts) {
  return measure_texts("saved captions", texts, embed_texts);
}

at::Tensor Encoder::measure_texts(const std::string& what, const std::vector<std::string>& texts,
                                  const Measure& measure) {
  return encode_all(what, text_encoder(texts, measure), hashes_of(texts));
}

}  // namespace misrank
