#include "common/layout/partition.h"

#include <algorithm>

#include <xxhash.h>

namespace weft {

uint64_t name_hash(std::string_view name) {
  return std::max(XXH3_64bits(name.data(), name.size()) & max_name_hash, min_name_hash);
}

Status check_name(std::string_view name) {
  if (name.size() > max_name_size) return fail(ENAMETOOLONG);
  if (name.empty() || name == "." || name == ".." || name.contains('/') || name.contains('\0')) {
    return fail(EINVAL, "a name cannot be empty, a dot or two, or hold a slash or a NUL");
  }
  return {};
}

HashRange range_at(const pb::PartitionMap& map, int index) {
  WEFT_ASSERT(index >= 0 && index < map.ranges_size());
  const bool last = index + 1 == map.ranges_size();
  return {.shard = ShardId{map.ranges(index).shard()},
          .first = map.ranges(index).first_hash(),
          .last = last ? max_name_hash : map.ranges(index + 1).first_hash() - 1};
}

HashRange range_of(const pb::PartitionMap& map, uint64_t hash) {
  const auto after =
      std::ranges::upper_bound(map.ranges(), hash, {}, &pb::PartitionMap::Range::first_hash);
  return range_at(map, static_cast<int>(after - map.ranges().begin()) - 1);
}

pb::PartitionMap spread_over(std::span<const ShardId> shards) {
  pb::PartitionMap map;
  const uint64_t width = (max_name_hash + 1) / shards.size();
  for (uint64_t first = 0; const ShardId shard : shards) {
    auto& range = *map.add_ranges();
    range.set_first_hash(std::exchange(first, first + width));
    range.set_shard(raw(shard));
  }
  return map;
}

}  // namespace weft
