#pragma once

#include "meta/ops/ops.h"

// A shard's share of the object tier: what an inode says of its object. It all takes the server
// key.
namespace weft::meta {

void serve_tier(Shard* shard, Endpoint& endpoint);

// For an archived file. The collector syncs the edit before it frees the data.
Status release_data(pb::Inode& inode, Edit& edit);

}  // namespace weft::meta
