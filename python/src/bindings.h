#pragma once

#include "bridge.h"
#include "misrank/attacks/attack.h"
#include "misrank/load/model_source.h"

namespace misrank::python {

/// A model as Python holds it.
struct HeldModel {
  Model model;
  std::shared_ptr<const ModelSource> source;  // null for a wrapped model, which is probed at each use

  std::shared_ptr<const ModelSource> open(const std::string& name, bool identify) const;
};

void bind_models(py::module_& module);
void bind_own_attacks(py::module_& module);
void bind_commands(py::module_& module);

}  // namespace misrank::python
