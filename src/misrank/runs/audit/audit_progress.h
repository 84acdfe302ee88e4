#pragma once

#include <string>

#include "misrank/base/progress.h"

namespace misrank {

/// While it exists, this thread's progress lines also give the time left in the whole audit. Work is in passes, whose
/// time is measured as the audit goes.
class AuditProgress {
 public:
  AuditProgress();
  AuditProgress(const AuditProgress&) = delete;
  AuditProgress& operator=(const AuditProgress&) = delete;
  ~AuditProgress();

  /// Prints the stage's `label`. `pending_work` is the estimate for all that follows it.
  void begin_stage(const std::string& label, double work, double pending_work);
  /// Of the stages that have begun.
  double get_started_work() const { return started_work_; }

 private:
  std::string format_time_left(double job_seconds_left) const;

  Stopwatch stopwatch_;
  double started_work_ = 0;
  double pending_work_ = 0;
};

}  // namespace misrank
