#include "misrank/runs/encode/image_stream.h"

#include <ATen/ATen.h>
#include <omp.h>

#include <atomic>
#include <map>
#include <thread>

#include "misrank/base/parallel.h"

namespace misrank {

/// One batch. Threads take its images in turn, so that whatever the helper has not begun is shared out when it is due.
class ImageStream::Decoding {
 public:
  Decoding(const Source& source, int64_t first, int64_t count) : prepare_(source.prepare), jobs_(count) {
    for (int64_t i = 0; i < count; ++i) {
      jobs_[i].item = source.item(first + i);
      if (jobs_[i].item.pixels) jobs_[i].image = jobs_[i].item.pixels();
    }
  }
  Decoding(const Decoding&) = delete;
  Decoding& operator=(const Decoding&) = delete;
  ~Decoding() { next_ = jobs_.size(); }

  void start_helper() {
    helper_ = std::jthread([this] {
      at::internal::lazy_init_num_threads();
      omp_set_num_threads(1);  // for this thread alone: the others feed the model
      work();
    });
  }

  std::vector<at::Tensor> finish() {
    for_each_index(std::ssize(jobs_), [&](int64_t) { work(); });
    if (helper_.joinable()) helper_.join();
    std::vector<at::Tensor> images;
    images.reserve(jobs_.size());
    for (const Job& job : jobs_) {
      if (job.failure) std::rethrow_exception(job.failure);
      images.push_back(job.image);
    }
    return images;
  }

 private:
  struct Job {
    Item item;
    at::Tensor image;
    std::exception_ptr failure;
  };

  void work() {
    for (size_t i = next_++; i < jobs_.size(); i = next_++) {
      Job& job = jobs_[i];
      try {
        job.image = prepare_(job.image.defined() ? job.image : job.item.read());
      } catch (...) {
        job.failure = std::current_exception();
      }
    }
  }

  const Prepare& prepare_;
  std::vector<Job> jobs_;
  std::atomic<size_t> next_ = 0;
  std::jthread helper_;  // last, so that it is joined before the rest goes
};

ImageStream::ImageStream(Source source, int64_t begin, int64_t end)
    : source_(std::move(source)), place_(begin), end_(end) {}

ImageStream::~ImageStream() = default;

std::vector<ImageGroup> ImageStream::next() {
  const auto start = [&] {
    decoding_ = std::make_unique<Decoding>(source_, place_, std::min(source_.batch, end_ - place_));
  };
  if (place_ == end_) return {};
  if (!decoding_) start();
  const std::vector<at::Tensor> images = decoding_->finish();
  const int64_t first = std::exchange(place_, place_ + std::ssize(images));
  decoding_.reset();
  if (place_ < end_) {
    start();
    if (source_.ahead && at::get_num_threads() > 1) decoding_->start_helper();  // --threads 1 means one core
  }

  std::map<std::vector<int64_t>, std::vector<int64_t>> by_shape;
  for (int64_t i = 0; i < std::ssize(images); ++i) by_shape[images[i].sizes().vec()].push_back(first + i);
  std::vector<ImageGroup> groups;
  for (const auto& [shape, places] : by_shape) {
    const auto most = static_cast<size_t>(std::max<int64_t>(1, source_.most_pixels / (shape[1] * shape[2])));
    for (size_t begin = 0; begin < places.size(); begin += most) {
      const auto some = std::span(places).subspan(begin, std::min(most, places.size() - begin));
      std::vector<at::Tensor> alike;
      for (const int64_t place : some) alike.push_back(images[place - first]);
      groups.push_back({{some.begin(), some.end()}, at::stack(alike).contiguous()});
    }
  }
  return groups;
}

std::vector<ImageGroup> read_images(std::span<const Item> items, Prepare prepare, int64_t most_pixels) {
  const auto item = [items](int64_t place) -> const Item& { return items[place]; };
  return ImageStream({item, std::move(prepare), std::ssize(items), most_pixels}, 0, std::ssize(items)).next();
}

}  // namespace misrank
