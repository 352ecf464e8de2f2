#pragma once

#include <string>
#include <vector>

#include "common/proto/cluster.pb.h"

namespace weft {

// For the log: who has gone down, come back or changed its duty, and which shards have moved.
std::vector<std::string> describe_changes(const pb::ClusterMap& old, const pb::ClusterMap& map);

}  // namespace weft
