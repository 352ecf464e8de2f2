#pragma once

#include "meta/shard.h"

namespace weft::meta {

// Serves the listing, the figures and the eviction of the shard's clients.
void serve_client_list(Shard* shard, Endpoint& endpoint);

}  // namespace weft::meta
