#pragma once

#include <span>
#include <string_view>

#include "common/cluster/ids.h"
#include "common/proto/inode.pb.h"
#include "common/runtime/result.h"

// From a name to the shard that holds it.
namespace weft {

inline constexpr size_t max_name_size = 255;

// Hashes double as listing offsets, so they leave room for "." and ".." below, and stay positive
// as an off_t with one added.
inline constexpr uint64_t min_name_hash = 2;
inline constexpr uint64_t max_name_hash = (uint64_t{1} << 62) - 1;

uint64_t name_hash(std::string_view name);
Status check_name(std::string_view name);

struct HashRange {
  ShardId shard{};
  uint64_t first = 0;
  uint64_t last = 0;
};

// The map must have at least one range.
HashRange range_at(const pb::PartitionMap& map, int index);
HashRange range_of(const pb::PartitionMap& map, uint64_t hash);

// Equal ranges on these shards, in this order.
pb::PartitionMap spread_over(std::span<const ShardId> shards);

}  // namespace weft
