#pragma once

#include "meta/placement/policy.h"

namespace weft::meta::policy {

// Each shard deals the directories that it names to all shards in turn.
inline uint64_t next_shard(const NewDirectory& directory, Occasion& occasion) {
  return occasion.turn % directory.shard_count;
}

inline constexpr DirectoryPolicy shards_in_turn{.name = "round-robin", .choose = next_shard};

}  // namespace weft::meta::policy
