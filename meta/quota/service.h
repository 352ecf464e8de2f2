#pragma once

#include "meta/shard.h"

namespace weft::meta {

// Serves the methods of common/proto/quota_methods.h, and the exchange between shards.
void serve_quotas(Shard* shard, Endpoint& endpoint);

}  // namespace weft::meta
