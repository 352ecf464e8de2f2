#pragma once

#include "common/proto/cluster.pb.h"
#include "common/runtime/clock.h"
#include "common/runtime/result.h"

namespace weft {

// A shard that waited for ever for a host that gave up would leave a gap among the shards.
inline constexpr Duration promise_life = 2min;

// Gives a new server ids that no other has had, and notes them in the map. A metadata server gets
// the first shard that lacks a copy and has none on its host, or else a new one, which is to have
// so many `copies`. A failure leaves the map as it was.
Result<pb::AllotReply> allot_ids(pb::ClusterMap& map, const pb::AllotRequest& request,
                                 uint32_t copies, WallTime time);

}  // namespace weft
