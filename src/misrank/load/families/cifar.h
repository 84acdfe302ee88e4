#pragma once

#include <map>
#include <optional>
#include <string>

#include "misrank/nn/parameters.h"

namespace misrank {

/// The untrained weights of a network named as cifar-resnet20 or cifar-wrn28-10 are, or nothing for any other name.
/// `initial` makes each tensor.
std::optional<std::map<std::string, at::Tensor>> untrained_cifar(const std::string& name, int64_t classes,
                                                                 const nn::Parameters::Source& initial);

}  // namespace misrank
