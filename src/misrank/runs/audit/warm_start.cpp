#include "misrank/runs/audit/warm_start.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include "misrank/io/image.h"

namespace misrank {

WarmStart::WarmStart(const Subject& subject, const AuditStage& stage, const std::string& stage_name, const Task& task,
                     const std::vector<int64_t>& queries) {
  const bool by_similarity = stage.metric->kind == Metric::Kind::detection || task.query_side == Side::captions;
  for (const int64_t query : queries) {
    // Of equals, the same stage at a smaller budget is best, and then the latest run.
    const auto get_harm = [&](const Trial& trial) {
      const Ranking& ranking = trial.standings[stage.task][query];
      const double harm = by_similarity                                ? -ranking.similarity
                          : stage.metric->kind == Metric::Kind::recall ? static_cast<double>(ranking.rank)
                                                                       : -ranking.average_precision;
      return std::pair(harm, trial.stage == stage_name);
    };
    const Trial* worst = nullptr;
    for (const Trial& trial : subject.trials) {
      if (trial.kind != Trial::Kind::white_box || trial.standings[stage.task][query].rank == 0) continue;
      if (worst == nullptr || get_harm(trial) >= get_harm(*worst)) worst = &trial;
    }
    if (worst != nullptr && stage.attack == "margin") trials_[task.images[query]] = worst;
  }
}

at::Tensor WarmStart::read_start(const fs::path& audit_directory, int64_t item, int64_t levels) const {
  const auto found = trials_.find(item);
  if (found == trials_.end()) return {};
  const Trial& trial = *found->second;
  SavedItem saved;
  saved.index = item;
  const at::Tensor clean = to_unit_range(read_image(audit_directory / trial.run / saved.clean_image()));
  const at::Tensor attacked = to_unit_range(read_image(audit_directory / trial.run / saved.image()));
  if (attacked.equal(clean)) return {};
  return clean.lerp(attacked, static_cast<double>(levels) / static_cast<double>(trial.levels))
      .clamp_(0, 1)
      .contiguous();
}

std::string WarmStart::compute_hash() const {
  std::string listing;
  for (const auto& [item, trial] : trials_) listing += fmt::format("{} {}\n", item, trial->annotations_hash);
  return hash_bytes(listing);
}

}  // namespace misrank
