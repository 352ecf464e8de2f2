#pragma once

#include "tools/sim/cluster.h"

namespace weft::sim {

// What the trial's directory is given.
pb::LayoutSpec layout_of(const Trial& trial);

// The two parts of a workload, as trial.h defines them. The second gives the time that it took.
Status prepare(ModelCluster& cluster, const Trial& trial);
Result<Duration> perform(ModelCluster& cluster, const Trial& trial);

}  // namespace weft::sim
