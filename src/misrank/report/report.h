#pragma once

#include "misrank/runs/commands.h"

namespace misrank {

/// Writes `out` from the `folders`, in the format that its extension names.
void write_report(const Options& options);

/// As `audit`, and then writes report.html in its folder.
Document audit_and_report(const Options& options);

}  // namespace misrank
