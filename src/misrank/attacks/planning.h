#pragma once

#include "misrank/attacks/attack.h"
#include "misrank/attacks/request.h"

namespace misrank {

/// Fills in the defaults, and refuses what is out of range or would do nothing.
Plan plan_attack(const AttackRequest& request, bool data_has_captions);

}  // namespace misrank
