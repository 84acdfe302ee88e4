#include "misrank/load/image_input.h"

#include <algorithm>

namespace misrank {
namespace {

using Filter = Preprocessing::Filter;

constexpr int64_t longest_side = 8192;
constexpr Normalization halves{{0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}};

/// What a kind of processor does where its file is silent.
struct Processor {
  std::string_view name;
  bool square;  // whether a bare size is both sides, or the shorter
  int64_t size;
  bool crop;
  int resample;  // in Pillow's numbering
  Normalization normalization;
};

constexpr std::array<Processor, 6> processors{{{"ViT", true, 224, false, 2, halves},
                                               {"Siglip", true, 224, false, 3, halves},
                                               {"Bit", false, 224, true, 3, clip_normalization},
                                               {"CLIP", false, 224, true, 3, clip_normalization},
                                               {"Blip", true, 384, false, 3, clip_normalization},
                                               {"ConvNext", false, 384, false, 3, halves}}};

const Processor& find_processor(const Config& config, const std::string& usual) {
  const std::string key = config.has("image_processor_type") ? "image_processor_type" : "feature_extractor_type";
  const std::string type = config.text(key, usual + "ImageProcessor");
  for (const Processor& processor : processors) {
    for (const char* suffix : {"ImageProcessor", "FeatureExtractor"}) {
      if (type.starts_with(std::string(processor.name) + suffix)) return processor;
    }
  }
  throw config.invalid(key, "a ViT, Siglip, CLIP, Blip, Bit or ConvNext image processor");
}

std::pair<int64_t, int64_t> read_extent(const Config& config, const std::string& key, int64_t fallback) {
  if (!config.has_section(key)) {
    return {config.size(key, fallback, longest_side), config.size(key, fallback, longest_side)};
  }
  return {config.section(key).size("height", 0, longest_side), config.section(key).size("width", 0, longest_side)};
}

double read_crop_share(const Config& config) {
  const double share = config.get("crop_pct", 0.875);
  if (share < 0.1 || share > 1) throw config.invalid("crop_pct", "a share from 0.1 to 1");
  return share;
}

Normalization read_normalization(const Config& config, const char* mean, const char* deviation, Normalization usual) {
  const Normalization result{config.get(mean, usual.mean), config.get(deviation, usual.deviation)};
  if (std::ranges::min(result.deviation) <= 0) throw config.invalid(deviation, "three positive numbers");
  return result;
}

Filter read_filter(const Config& config, const std::string& key, Filter usual) {
  if (!config.has(key)) return usual;
  const auto& names = Preprocessing::filter_names;
  return static_cast<Filter>(std::ranges::find(names, config.choice(key, "", {names.begin(), names.end()})) -
                             names.begin());
}

Preprocessing read_sizes(const Config& config, const Processor& processor) {
  Preprocessing sizes;
  if (config.has_section("size") && config.section("size").has("shortest_edge")) {
    sizes.short_side = config.section("size").size("shortest_edge", 0, longest_side);
    if (config.section("size").has("longest_edge")) throw config.section("size").invalid("longest_edge", "none");
  } else if (processor.square || config.has_section("size")) {
    std::tie(sizes.squashed_height, sizes.squashed_width) = read_extent(config, "size", processor.size);
  } else {
    sizes.short_side = config.size("size", processor.size, longest_side);
  }

  if (processor.name == "ConvNext" && sizes.short_side > 0) {
    // It crops a share of small sizes, and squashes to large ones.
    const int64_t side = sizes.short_side;
    if (side >= 384) return {.height = side, .width = side, .squashed_height = side, .squashed_width = side};
    return {.height = side, .width = side, .short_side = static_cast<int64_t>(double(side) / read_crop_share(config))};
  }
  if (config.get("do_center_crop", processor.crop)) {
    std::tie(sizes.height, sizes.width) = read_extent(config, "crop_size", 224);
  } else if (sizes.short_side > 0) {
    throw config.invalid("do_center_crop", "true, so that all images have one size");
  } else {
    std::tie(sizes.height, sizes.width) = std::pair(sizes.squashed_height, sizes.squashed_width);
  }
  if (sizes.height > std::max(sizes.short_side, sizes.squashed_height) ||
      sizes.width > std::max(sizes.short_side, sizes.squashed_width)) {
    throw config.invalid("crop_size", "a crop no larger than the resized image");
  }
  return sizes;
}

/// Newer versions of transformers save an image-text model's image processor inside processor_config.json.
Config processor_config(ModelFiles& files) {
  if (!files.find("preprocessor_config.json")) {
    const Config whole = files.optional_config("processor_config.json");
    if (whole.has("image_processor")) return whole.section("image_processor");
  }
  return files.config("preprocessor_config.json");
}

}  // namespace

ImageInput as_described(ImageInput input, const Config& description) {
  Preprocessing& sizes = input.preprocessing;
  if (description.has("size") && description.json().at("size") == "free") {
    sizes = Preprocessing::free_size();
  } else if (description.has("size")) {
    if (sizes.height == 0) sizes = {1, 1, 0, 1, 1, Filter::bicubic};  // squashed, then
    const Json& size = description.json().at("size");
    const Json sides = size.is_array() ? size : Json::array({size, size});
    const auto is_side = [](const Json& side) { return side.is_number_integer() && side >= 1 && side <= longest_side; };
    if (sides.size() != 2 || !is_side(sides[0]) || !is_side(sides[1])) {
      throw description.invalid("size",
                                fmt::format(R"(a side or [height, width], from 1 to {}, or "free")", longest_side));
    }
    // The crop keeps its share of the resized image.
    const auto [height, width] = sides.get<std::array<int64_t, 2>>();
    sizes.short_side = sizes.short_side * std::max(height, width) / std::max(sizes.height, sizes.width);
    sizes.squashed_height = sizes.squashed_height * height / sizes.height;
    sizes.squashed_width = sizes.squashed_width * width / sizes.width;
    sizes.height = height;
    sizes.width = width;
  }
  if (sizes.height == 0) {
    sizes.max_side = description.size("max_side", sizes.max_side, longest_side);
  } else if (description.has("resize")) {
    const Json& resize = description.json().at("resize");
    const bool squash = resize == "squash";
    if (!squash &&
        (!resize.is_number_integer() || resize < std::max(sizes.height, sizes.width) || resize > longest_side)) {
      throw description.invalid("resize", R"("squash", or a length for the short side that is no less than the size)");
    }
    sizes.short_side = squash ? 0 : resize.get<int64_t>();
    sizes.squashed_height = squash ? sizes.height : 0;
    sizes.squashed_width = squash ? sizes.width : 0;
  }
  sizes.filter = read_filter(description, "filter", sizes.filter);
  input.normalization = read_normalization(description, "mean", "std", input.normalization);
  if (description.has("mean") && std::ranges::max(input.normalization.mean) > 1) {
    throw description.invalid("mean", "three numbers from 0 to 1");
  }
  return input;
}

ImageInput read_image_processor(ModelFiles& files, const std::string& usual) {
  const Config config = processor_config(files);
  const Processor& processor = find_processor(config, usual);
  config.require("do_resize", true);
  ImageInput input{read_sizes(config, processor), {}};

  const int resample = config.get("resample", processor.resample);
  if (resample != 2 && resample != 3) throw config.invalid("resample", "2 (bilinear) or 3 (bicubic)");
  input.preprocessing.filter = resample == 3 ? Filter::bicubic : Filter::bilinear;

  if (config.get("do_normalize", true)) {
    input.normalization = read_normalization(config, "image_mean", "image_std", processor.normalization);
  }
  // Towers take pixels from 0 to 1, so any other rescaling moves into the normalisation.
  const double range = config.get("do_rescale", true) ? 255 * config.get("rescale_factor", 1.0 / 255) : 255;
  for (auto* values : {&input.normalization.mean, &input.normalization.deviation}) {
    for (float& value : *values) value = static_cast<float>(value / range);
  }
  return as_described(input, files.description());
}

ImageInput read_timm_input(const Config& config, const Config& description) {
  config.require<std::string>("crop_mode", "center");
  const auto [channels, height, width] = config.get("input_size", std::array<int64_t, 3>{3, 224, 224});
  if (channels != 3 || height != width || height < 1 || height > longest_side) {
    throw config.invalid("input_size", "three channels and a square size");
  }
  const Preprocessing sizes{.height = height,
                            .width = width,
                            .short_side = static_cast<int64_t>(static_cast<double>(height) / read_crop_share(config)),
                            .filter = read_filter(config, "interpolation", Filter::bicubic),
                            .round_crop = true};
  return as_described({sizes, read_normalization(config, "mean", "std", imagenet_normalization)}, description);
}

ImageInput read_open_clip_input(const Config& config, int64_t side, const Config& description) {
  const std::string mode = config.text("resize_mode", "shortest");
  if (mode != "shortest" && mode != "squash") throw config.invalid("resize_mode", "shortest or squash");
  const int64_t squashed = mode == "squash" ? side : 0;
  const Preprocessing sizes{
      side, side, side - squashed, squashed, squashed, read_filter(config, "interpolation", Filter::bicubic), true};
  return as_described({sizes, read_normalization(config, "mean", "std", clip_normalization)}, description);
}

VitConfig fit_patches(VitConfig vit, const ImageInput& input, const Config& config) {
  if (input.preprocessing.height == 0) {
    throw InputError(R"(size = "free" is for convolutional networks. Give this one a size.)");
  }
  vit.height = input.preprocessing.height;
  vit.width = input.preprocessing.width;
  vit.normalization = input.normalization;
  if (vit.patch > std::min({vit.height, vit.width, vit.trained_size})) {
    throw config.invalid("patch_size", "a patch no larger than the image");
  }
  return vit;
}

}  // namespace misrank
