#pragma once

#include "misrank/attacks/attack.h"

namespace misrank {

const std::vector<AttackInfo>& attack_catalog();

}  // namespace misrank
