#include "misrank/runs/audit/audit_folder.h"

#include <fmt/ranges.h>

#include "misrank/base/error.h"
#include "misrank/runs/folder/record.h"
#include "misrank/runs/setup/output.h"

namespace misrank {
namespace {

fs::path named(const fs::path& path) {
  if (path.empty()) throw InputError("--out is empty. Name a folder for the audit.");
  return path;
}

}  // namespace

Document read_audit_record(const fs::path& folder) { return read_sealed(folder / audit_record_file, run_format); }

std::string describe_outdated_suite(const Document& record) {
  if (record.at("settings").at("suite") != 1) return "";
  return "This audit is by suite 1, whose attacks did not aim at the reported metrics, so its scores may be too high. "
         "Audit the model again.";
}

AuditFolder::AuditFolder(const fs::path& path, Document record, const Team& team, bool overwrite)
    : path_(create_output(named(path))),
      team_(team),
      record_(std::move(record)),
      lock_(path_ / lock_name, team.name,
            [&](bool alone) { open(alone, overwrite && alone && !team.may_have_written(path_ / audit_record_file)); }) {
}

void AuditFolder::open(bool alone, bool overwrite) {
  if (alone) AtomicFile::remove_leftovers(path_);
  record_["generation"] = 1;
  if (fs::exists(path_ / audit_record_file)) {
    const Document stored = read_audit_record(path_);
    const std::vector<std::string> found = differences(stored, record_);
    if (!found.empty() && !overwrite) {
      throw InputError("--out {}: holds another audit: {}. Choose another --out, or replace it with --overwrite.",
                       path_.string(), fmt::join(found, "; "));
    }
    const bool replaces = !found.empty() || (overwrite && stored.contains("files"));
    record_["generation"] = stored.at("generation").get<int64_t>() + (replaces ? 1 : 0);
    if (!replaces) return;
    for (const char* name : {"results.json", "queries.csv", query_scores_file, "report.html"}) fs::remove(path_ / name);
  } else {
    for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
      if (is_scratch(entry)) continue;
      throw InputError("--out {}: already holds {}, and is not an audit. Name a new or empty folder.", path_.string(),
                       entry.path().filename().string());
    }
  }
  fs::remove_all(path_ / store_name);
  write_sealed(path_ / audit_record_file, record_);
}

void AuditFolder::finish(const std::vector<std::pair<std::string, std::string>>& files,
                         const std::set<std::string>& runs) {
  const auto turn = lock_.turn();
  if (team_.may_have_written(path_ / "results.json") && read_audit_record(path_).contains("files")) return;
  for (const auto& [name, bytes] : files) {
    write_file(path_ / name, bytes);
    record_["files"][name] = hash_bytes(bytes);
  }
  record_["runs"] = runs;
  write_sealed(path_ / audit_record_file, record_);
}

}  // namespace misrank
