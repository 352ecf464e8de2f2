#pragma once

#include "meta/shard.h"

namespace weft::meta {

// Serves the operations of this folder to clients, and the steps of transactions to other shards.
void serve_operations(Shard* shard, Endpoint& endpoint);

}  // namespace weft::meta
