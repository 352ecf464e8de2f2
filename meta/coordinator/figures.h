#pragma once

#include "common/metrics/sheet.h"
#include "common/proto/cluster.pb.h"

namespace weft {

// The health and the space of the whole cluster, as the coordinator in charge sees them.
void write_cluster_figures(const pb::ClusterMap& map, const pb::Usage& usage,
                           metrics::Sheet& sheet);

}  // namespace weft
