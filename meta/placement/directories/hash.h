#pragma once

#include "common/layout/partition.h"
#include "meta/placement/policy.h"

namespace weft::meta::policy {

// By the parent too, or every directory called "logs" would be on one shard.
inline uint64_t hashed_shard(const NewDirectory& directory, Occasion& /*occasion*/) {
  return Dice(name_hash(directory.name), ShardId{0}, raw(directory.parent))
      .below(directory.shard_count);
}

inline constexpr DirectoryPolicy by_hash{.name = "hash", .choose = hashed_shard};

}  // namespace weft::meta::policy
