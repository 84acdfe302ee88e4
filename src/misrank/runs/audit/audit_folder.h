#pragma once

#include <set>

#include "misrank/io/json.h"
#include "misrank/runs/setup/team.h"

namespace misrank {

constexpr const char* audit_record_file = "audit.json";
constexpr const char* query_scores_file = "query_scores.json";

/// An audit's folder, which one team holds at a time. Its runs are in sub-folders, and continue by themselves.
class AuditFolder {
 public:
  /// Starts the audit that `record` describes, or continues it. Another audit is refused, unless `overwrite`, and a
  /// folder that holds anything else always is.
  AuditFolder(const fs::path& path, Document record, const Team& team, bool overwrite);

  /// Rises whenever --overwrite replaces the audit, so that no earlier run is taken for one of the new.
  int64_t generation() const { return record_.at("generation"); }
  /// `files` are names with their contents.
  void finish(const std::vector<std::pair<std::string, std::string>>& files, const std::set<std::string>& runs);

 private:
  void open(bool alone, bool overwrite);

  fs::path path_;
  const Team& team_;
  Document record_;
  LockFile lock_;  // last, since taking it opens the audit
};

/// For an audit by an earlier suite, what its reader must know. Otherwise it is empty.
std::string describe_outdated_suite(const Document& record);

/// Refuses one that is of a later format or has been edited.
Document read_audit_record(const fs::path& folder);

}  // namespace misrank
