#pragma once

#include "meta/admin.pb.h"
#include "meta/shard.h"

// The shard's side of fsck, scrub and backup.
namespace weft::meta {

// admin.cc
void serve_admin(Shard* shard, Endpoint& endpoint);

// repairs.cc
Task<Result<pb::RepairReply>> repair(Shard* shard, Caller caller, pb::Repair request);

// Whether the ranges start at 0 and rise, each on another shard of the cluster, the first at home.
bool is_sound(const pb::PartitionMap& map, ShardId home, uint32_t shard_count);

}  // namespace weft::meta
