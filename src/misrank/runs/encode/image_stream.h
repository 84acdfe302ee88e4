#pragma once

#include <functional>
#include <memory>
#include <span>

#include "misrank/data/dataset.h"

namespace misrank {

/// Images of one shape, with their places in the list that they came from.
struct ImageGroup {
  std::vector<int64_t> places;
  at::Tensor images;  // uint8
};

/// Brings a decoded image to what a model is to read. It is called from several threads.
using Prepare = std::function<at::Tensor(const at::Tensor& image)>;

/// Decodes a list of items a batch at a time.
class ImageStream {
 public:
  struct Source {
    std::function<const Item&(int64_t place)> item;
    Prepare prepare;
    int64_t batch = 1;
    int64_t most_pixels = INT64_MAX;  // in a group of several images
    /// Whether another thread starts on each batch while the one before is in use. That is for a GPU: on the CPU it
    /// would hold up one of the model's threads, and so all of them.
    bool ahead = false;
  };

  ImageStream(Source source, int64_t begin, int64_t end);
  ImageStream(const ImageStream&) = delete;
  ImageStream& operator=(const ImageStream&) = delete;
  ~ImageStream();

  /// The next batch, which is one group unless shapes differ or images are large. Empty at the end.
  std::vector<ImageGroup> next();

 private:
  class Decoding;

  Source source_;
  int64_t place_;  // of the batch being decoded
  int64_t end_;
  std::unique_ptr<Decoding> decoding_;
};

/// All the items at once.
std::vector<ImageGroup> read_images(std::span<const Item> items, Prepare prepare, int64_t most_pixels = INT64_MAX);

}  // namespace misrank
