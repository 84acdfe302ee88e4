#pragma once

#include "misrank/load/model_files.h"
#include "misrank/models/vit.h"

namespace misrank {

struct ImageInput {
  Preprocessing preprocessing;
  Normalization normalization;
};

constexpr Normalization imagenet_normalization{{0.485F, 0.456F, 0.406F}, {0.229F, 0.224F, 0.225F}};
constexpr Normalization clip_normalization{{0.48145466F, 0.4578275F, 0.40821073F},
                                           {0.26862954F, 0.26130258F, 0.27577711F}};

/// Applies a description's size, max_side, resize, filter, mean and std. The readers below end with this.
ImageInput as_described(ImageInput input, const Config& description);

/// From a transformers image processor. `usual` is the kind to assume where the file names none, such as "ViT".
ImageInput read_image_processor(ModelFiles& files, const std::string& usual);

/// From timm's pretrained_cfg.
ImageInput read_timm_input(const Config& config, const Config& description);

/// From OpenCLIP's preprocess_cfg, whose defaults are also OpenAI's.
ImageInput read_open_clip_input(const Config& config, int64_t side, const Config& description);

/// Gives a vision transformer that input, which must hold at least one patch. `config` is its own, for errors.
VitConfig fit_patches(VitConfig vit, const ImageInput& input, const Config& config);

}  // namespace misrank
