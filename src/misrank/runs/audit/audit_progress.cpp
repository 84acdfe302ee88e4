#include "misrank/runs/audit/audit_progress.h"

#include <fmt/format.h>

namespace misrank {

AuditProgress::AuditProgress() {
  console().format_suffix = [this](double seconds_left) { return format_time_left(seconds_left); };
}

AuditProgress::~AuditProgress() { console().format_suffix = nullptr; }

void AuditProgress::begin_stage(const std::string& label, double work, double pending_work) {
  pending_work_ = work + pending_work;
  notice(label + format_time_left(0));
  started_work_ += work;
  pending_work_ = pending_work;
}

std::string AuditProgress::format_time_left(double job_seconds_left) const {
  if (started_work_ == 0) return "";
  const double seconds_per_pass = (stopwatch_.seconds() + job_seconds_left) / started_work_;
  return fmt::format("; about {} left in the audit",
                     format_duration(job_seconds_left + seconds_per_pass * pending_work_));
}

}  // namespace misrank
