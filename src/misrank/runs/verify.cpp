#include <algorithm>

#include "misrank/base/error.h"
#include "misrank/runs/audit/audit_folder.h"
#include "misrank/runs/commands.h"
#include "misrank/runs/folder/saved_run.h"

namespace misrank {
namespace {

/// Of the files whose hashes the record holds, other than `known`.
void check_files(const fs::path& folder, const Document& record, std::vector<std::string>& problems,
                 std::string_view known = {}) {
  for (const auto& [name, hash] : record.at("files").items()) {
    if (name == known) continue;
    if (const auto problem = file_problem(folder / name, hash)) problems.push_back(*problem);
  }
}

Verification verify_audit(const fs::path& folder) {
  Verification found;
  const auto noting = [&](const auto& check) {
    try {
      check();
    } catch (const InputError& error) {
      found.problems.emplace_back(error.what());
    }
  };
  noting([&] {
    const Document record = read_audit_record(folder);
    if (!record.contains("files")) {
      throw InputError("{}: the audit has not finished. Run its command again to continue it.", folder.string());
    }
    check_files(folder, record, found.problems);
    for (const std::string run : record.at("runs")) {
      noting([&] { std::ranges::move(verify(folder / run).problems, std::back_inserter(found.problems)); });
    }
    found.summary = fmt::format("{}: an audit of {} runs, with every file as it was written and within its budget.",
                                folder.string(), record.at("runs").size());
    if (const std::string warning = describe_outdated_suite(record); !warning.empty()) found.summary += ' ' + warning;
  });
  return found;
}

}  // namespace

Verification verify(const fs::path& folder) {
  if (fs::exists(folder / audit_record_file)) return verify_audit(folder);
  if (!fs::exists(folder / "run.json") && !fs::exists(folder / "attacked")) {
    throw InputError("{}: is not a run. Name the --out folder of `misrank attack`.", folder.string());
  }
  std::optional<SavedRun> run;
  try {
    run.emplace(folder);
  } catch (const InputError& error) {
    return {{error.what()}, {}};
  }

  Inspection found = inspect(*run);
  if (!run->record.at("files").contains("results.json")) {
    found.problems.push_back(folder.string() + ": has not been scored. Run its command again to continue it.");
  }
  check_files(folder, run->record, found.problems, "annotations.json");
  const Document& settings = run->record.at("settings");
  return {
      found.problems,
      fmt::format("{}: {} images, with every file as it was written. The largest change is {} grey levels (budget {}), "
                  "and {} words in a caption (budget {}).",
                  folder.string(), run->items.size(), found.largest_change, settings.at("eps").get<int64_t>(),
                  found.most_words_changed, settings.at("max-words").get<std::string>())};
}

}  // namespace misrank
