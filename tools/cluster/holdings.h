#pragma once

#include "meta/coordinator/move_plan.h"
#include "tools/cluster/survey.h"

namespace weft {

// Lists every group, and takes the targets' space from the survey. A group that does not answer
// counts as empty, unless it is needed.
Task<Result<Holdings>> measure_holdings(ClusterView* cluster, const Survey* found,
                                        std::function<bool(const pb::Copies&)> is_needed);

}  // namespace weft
