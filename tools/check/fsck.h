#pragma once

#include "common/cluster/cluster_view.h"
#include "tools/check/finding.h"

namespace weft::check {

struct Report {
  Findings findings;
  uint64_t inodes = 0;
  uint64_t names = 0;
};

// Checks a running cluster. What it calls repaired, a later check has found to be gone.
Task<Result<Report>> fsck(ClusterView* cluster, bool repair);

}  // namespace weft::check
