#pragma once

#include <map>
#include <vector>

#include "common/proto/cluster.pb.h"
#include "common/runtime/result.h"

// Which groups should have other homes. Pure functions. A group counts where its homes are, so a
// plan takes the moves that are under way as made.
namespace weft {

struct Holdings {
  struct Group {
    uint64_t bytes = 0;  // Of one copy.
    // The data ids of its largest files. Groups that share one hold stripes of the same file.
    std::vector<uint64_t> largest;
  };
  struct Target {
    uint64_t free_bytes = 0;
    uint64_t filesystem = 0;
  };

  [[nodiscard]] uint64_t bytes_of(uint32_t group) const {
    return groups.contains(group) ? groups.at(group).bytes : 0;
  }

  std::map<uint32_t, Group> groups;    // The others are empty.
  std::map<uint32_t, Target> targets;  // The others can be given nothing.
};

using Moves = std::vector<pb::ReshapeRequest::Move>;

// Takes every group off the targets that are draining, and moves no other. Fails with ENOSPC and
// the reason if one has nowhere to go.
Result<Moves> plan_drain(const pb::ClusterMap& map, const Holdings& holdings);

// Makes the targets that serve about equally full, by moving little more than it has to. No group
// ends up on fewer hosts.
Moves plan_rebalance(const pb::ClusterMap& map, const Holdings& holdings);

}  // namespace weft
