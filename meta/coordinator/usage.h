#pragma once

#include <map>

#include "common/cluster/ids.h"
#include "common/proto/cluster.pb.h"

// What the servers' reports add up to. Pure functions.
namespace weft {

using Reports = std::map<NodeId, pb::ServiceReport>;

// With every copy. Free space counts once for each filesystem, and only where new data may go.
pb::Usage sum_usage(const pb::ClusterMap& map, const Reports& reports);

// Every target has reported, and is empty.
bool holds_no_data(const pb::ClusterMap& map, const Reports& reports);

}  // namespace weft
