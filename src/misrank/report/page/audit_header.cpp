#include "misrank/report/page/audit_header.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "misrank/io/image.h"
#include "misrank/report/audit_summary.h"
#include "misrank/report/naming.h"
#include "misrank/report/page/markup.h"
#include "misrank/runs/folder/saved_run.h"

namespace misrank {
namespace {

/// The centre of an image before and after the attack, pixel for pixel: resizing or compressing would hide the change.
Document describe_budget_sample(const fs::path& run_directory, int64_t levels) {
  constexpr int64_t max_side = 160;
  const SavedRun run(run_directory);
  const auto item = std::ranges::find_if(run.items, [&](const SavedItem& saved) {
    return saved.image_hash != saved.clean_image_hash &&
           !file_problem(run_directory / saved.image(), saved.image_hash) &&
           !file_problem(run_directory / saved.clean_image(), saved.clean_image_hash);
  });
  if (item == run.items.end()) return nullptr;
  const auto encode_centre = [&](const std::string& name) {
    at::Tensor image = read_image(run_directory / name);
    for (const int64_t axis : {1, 2}) {
      const int64_t side = std::min(image.size(axis), max_side);
      image = image.narrow(axis, (image.size(axis) - side) / 2, side);
    }
    return data_url("image/png", encode_png(image));
  };
  return {{"clean", encode_centre(item->clean_image())},
          {"attacked", encode_centre(item->image())},
          {"levels", levels},
          {"percent", fmt::format("{:.1f}", static_cast<double>(levels) / 2.55)}};
}

Document describe_audit_header(const std::vector<const Outcome*>& outcomes) {
  std::map<int64_t, const Outcome*> by_levels;  // the undefended models come first
  for (const Outcome* outcome : outcomes) by_levels.try_emplace(outcome->results.at("budget").at("eps"), outcome);
  Document budgets = Document::array();
  for (const auto& [levels, outcome] : by_levels) budgets.push_back(outcome->results);
  const AuditSummary summary = summarize_audit(budgets);

  const int64_t levels = summary.breaking_levels.value_or(by_levels.rbegin()->first);
  const auto pictured = std::ranges::find_if(outcomes, [&](const Outcome* outcome) {
    return outcome->results.at("budget").at("eps") == levels && !outcome->runs.empty();
  });
  Document tables = Document::array();
  for (const ReportTable& table : summary.comparisons) tables.push_back(describe_table(table));
  return {
      {"verdict_class", std::array{"no-gate", "passed", "failed"}.at(std::to_underlying(summary.verdict))},
      {"verdict", summary.verdict_text},
      {"failures", summary.failures},
      {"headlines", summary.headlines},
      {"sample", pictured == outcomes.end() ? Document() : describe_budget_sample((*pictured)->runs.front(), levels)},
      {"tables", tables},
      {"trust", summary.trust.empty() ? Document() : Document(summary.trust)},
      {"next_steps", summary.next_steps}};
}

}  // namespace

Document describe_audit_headers(const std::vector<Outcome>& outcomes) {
  std::vector<std::pair<std::string, std::vector<const Outcome*>>> audits;
  for (const Outcome& outcome : outcomes) {
    if (outcome.is_audit()) entry_for(audits, outcome.folder.string()).push_back(&outcome);
  }
  Document headers = Document::array();
  for (const auto& [directory, members] : audits) {
    headers.push_back(describe_audit_header(members));
    headers.back()["directory"] = audits.size() > 1 ? Document(directory) : Document();
  }
  return headers;
}

}  // namespace misrank
