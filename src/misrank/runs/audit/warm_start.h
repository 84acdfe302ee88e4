#pragma once

#include "misrank/runs/audit/stages.h"

namespace misrank {

/// For each query of a stage, the earlier white-box run that did it the most harm in the stage's metric.
class WarmStart {
 public:
  WarmStart(const Subject& subject, const AuditStage& stage, const std::string& stage_name, const Task& task,
            const std::vector<int64_t>& queries);

  /// That run's image, with its perturbation scaled to the budget. Undefined if there is no such run.
  at::Tensor read_start(const fs::path& audit_directory, int64_t item, int64_t levels) const;
  std::string compute_hash() const;

 private:
  std::map<int64_t, const Trial*> trials_;  // by item
};

}  // namespace misrank
