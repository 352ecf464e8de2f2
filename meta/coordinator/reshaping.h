#pragma once

#include "common/proto/cluster.pb.h"
#include "common/runtime/result.h"

namespace weft {

// The map as an administrator wants it, for mend() to finish. It only changes duties and homes: the
// primaries then copy, and the old members go once the new ones are equal. A pure function.
Result<pb::ClusterMap> reshaped(pb::ClusterMap map, const pb::ReshapeRequest& request);

}  // namespace weft
