#include "misrank/io/image.h"

#include <ATen/ATen.h>
#include <gdk-pixbuf/gdk-pixbuf.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <vips/vips8>

#include "misrank/base/error.h"

namespace misrank {
namespace {

constexpr int64_t most_pixels = 250'000'000;

void start_vips() {
  static std::once_flag started;
  std::call_once(started, [] {
    g_log_set_handler("VIPS", G_LOG_LEVEL_WARNING, [](const char*, GLogLevelFlags, const char*, void*) {}, nullptr);
    TORCH_CHECK(VIPS_INIT("misrank") == 0, "libvips did not start: ", vips_error_buffer());
    vips_block_untrusted_set(TRUE);
    vips_cache_set_max(0);
    vips_concurrency_set(1);  // images are decoded side by side instead
  });
}

void check_size(int64_t width, int64_t height, const fs::path& path) {
  if (width * height > most_pixels) {
    throw InputError("{}: has {}x{} pixels, and the limit is 250 million. Shrink it.", path.string(), width, height);
  }
}

InputError undecodable(const fs::path& path, std::string_view format) {
  return InputError("{}: is {}. Replace it, or remove it from the data.", path.string(), format);
}

/// [height, width, bands] to [3, height, width].
at::Tensor to_rgb(const at::Tensor& pixels, bool cmyk) {
  const at::Tensor bands = pixels.permute({2, 0, 1});
  if (cmyk) return ((255 - bands.slice(0, 0, 3)) * ((255 - bands[3]) / 255.0)).round().to(at::kByte);
  return bands.size(0) < 3 ? bands.slice(0, 0, 1).expand({3, -1, -1}) : bands.slice(0, 0, 3);
}

/// libvips has no BMP reader of its own.
at::Tensor decode_bmp(std::string_view bytes, const fs::path& path) {
  const auto field = [&](size_t offset) {
    int32_t value = 0;
    if (bytes.size() >= offset + 4) std::memcpy(&value, bytes.data() + offset, 4);
    return std::abs(int64_t{value});
  };
  if (field(14) >= 40) check_size(field(18), field(22), path);
  const std::unique_ptr<GdkPixbufLoader, void (*)(void*)> loader(gdk_pixbuf_loader_new_with_type("bmp", nullptr),
                                                                 g_object_unref);
  TORCH_CHECK(loader != nullptr, "gdk-pixbuf has no BMP loader");
  const auto* data = reinterpret_cast<const guchar*>(bytes.data());
  const bool written = gdk_pixbuf_loader_write(loader.get(), data, bytes.size(), nullptr) != 0;
  const bool closed = gdk_pixbuf_loader_close(loader.get(), nullptr) != 0;
  const GdkPixbuf* image = gdk_pixbuf_loader_get_pixbuf(loader.get());
  if (!written || !closed || image == nullptr || field(2) > std::ssize(bytes)) {
    throw undecodable(path, "a damaged or cut-off BMP image");
  }
  const int bands = gdk_pixbuf_get_n_channels(image);
  const at::Tensor pixels =
      at::from_blob(gdk_pixbuf_get_pixels(image), {gdk_pixbuf_get_height(image), gdk_pixbuf_get_width(image), bands},
                    {gdk_pixbuf_get_rowstride(image), bands, 1}, at::kByte);
  return to_rgb(pixels.clone(), false);
}

/// libvips also opens PDF, SVG and more, which are not photos.
bool is_readable(std::string_view bytes) {
  const char* found = vips_foreign_find_load_buffer(bytes.data(), bytes.size());
  const std::string_view loader = found == nullptr ? "" : found;
  return std::ranges::any_of(std::array{"Jpeg", "Png", "Spng", "Webp", "Tiff", "Nsgif"},
                             [&](const char* format) { return loader.contains(format); });
}

std::string encode(const at::Tensor& image, const std::string& format) {
  start_vips();
  const at::Tensor pixels = image.permute({1, 2, 0}).contiguous();
  void* data = nullptr;
  size_t size = 0;
  vips::VImage::new_from_memory(pixels.data_ptr(), pixels.nbytes(), static_cast<int>(pixels.size(1)),
                                static_cast<int>(pixels.size(0)), 3, VIPS_FORMAT_UCHAR)
      .write_to_buffer(format.c_str(), &data, &size);
  const std::unique_ptr<void, void (*)(void*)> owner(data, g_free);
  return {static_cast<const char*>(data), size};
}

}  // namespace

bool has_image_extension(const fs::path& path) {
  // The last three are listed so that such files are refused by name, not passed over.
  static const std::set<std::string> known{".jpg",  ".jpeg", ".jfif", ".png",  ".webp", ".tif",
                                           ".tiff", ".gif",  ".bmp",  ".heic", ".avif", ".ppm"};
  std::string extension = path.extension().string();
  std::ranges::transform(extension, extension.begin(), g_ascii_tolower);
  return known.contains(extension);
}

at::Tensor decode_image(std::string_view bytes, const fs::path& path, bool upright) {
  if (bytes.starts_with("BM")) return decode_bmp(bytes, path);
  start_vips();
  if (bytes.empty() || !is_readable(bytes)) throw undecodable(path, "not a JPEG, PNG, WebP, TIFF, GIF or BMP image");
  try {
    vips::VImage image = vips::VImage::new_from_buffer(
        bytes.data(), bytes.size(), "",
        vips::VImage::option()->set("fail_on", VIPS_FAIL_ON_ERROR)->set("access", VIPS_ACCESS_SEQUENTIAL));
    check_size(image.width(), image.height(), path);
    const bool cmyk = image.interpretation() == VIPS_INTERPRETATION_CMYK;
    if (image.interpretation() == VIPS_INTERPRETATION_LAB || image.coding() == VIPS_CODING_LABQ) {
      image = image.colourspace(VIPS_INTERPRETATION_sRGB);
    }
    if (image.format() == VIPS_FORMAT_USHORT) image = image.msb();
    if (image.format() != VIPS_FORMAT_UCHAR) throw undecodable(path, "an image whose samples are not 8 or 16 bits");
    if (upright && vips_image_get_orientation(image.get_image()) > 1) image = image.copy_memory().autorot();
    size_t size = 0;
    void* data = image.write_to_memory(&size);
    return to_rgb(at::from_blob(data, {image.height(), image.width(), image.bands()}, g_free, at::kByte), cmyk);
  } catch (const vips::VError&) {
    vips_error_clear();  // it is shared by all threads, so its text may be about another image
    throw undecodable(path, "a damaged or cut-off image");
  }
}

at::Tensor read_image(const fs::path& path, bool upright) { return decode_image(read_file(path), path, upright); }

std::string encode_png(const at::Tensor& image) { return encode(image, ".png[compression=1,filter=sub,strip]"); }

std::string encode_jpeg(const at::Tensor& image, int64_t quality) {
  return encode(image, fmt::format(".jpg[Q={},subsample_mode=on,strip]", quality));
}

}  // namespace misrank
