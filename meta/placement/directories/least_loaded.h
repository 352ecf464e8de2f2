#pragma once

#include "meta/placement/policy.h"

namespace weft::meta::policy {

// Equals take turns.
inline uint64_t idlest_shard(const NewDirectory& directory, Occasion& occasion) {
  Gauge<ShardId>& load = occasion.figures.shard_load;
  const auto in_turn = [&](uint64_t later) {
    return ShardId{static_cast<uint32_t>((occasion.turn + later) % directory.shard_count)};
  };
  ShardId idlest = in_turn(0);
  for (uint64_t later = 1; later < directory.shard_count; ++later) {
    if (load.of(in_turn(later)) < load.of(idlest)) idlest = in_turn(later);
  }
  load.charge(idlest);
  return raw(idlest);
}

inline constexpr DirectoryPolicy least_loaded{
    .name = "least-loaded", .needs_figures = true, .choose = idlest_shard};

}  // namespace weft::meta::policy
