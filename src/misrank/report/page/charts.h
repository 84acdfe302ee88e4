#pragma once

#include "misrank/report/columns.h"
#include "misrank/report/outcomes.h"
#include "misrank/report/page/plot.h"

namespace misrank {

/// Every chart of one model on one task.
std::vector<Plot> charts_of(const Group& subject);

/// With its interval. A run that stores none has one only for its first score, from its ranks.
Point attacked_score(const Standing& standing, const std::string& score, double x);

/// Nothing, if that facet was not swept. Series are named `by_subject` where there are several.
std::optional<Plot> score_against(const std::string& facet, const Metric& score, const std::vector<Member>& members,
                                  bool by_subject = false);

}  // namespace misrank
