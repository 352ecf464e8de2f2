#pragma once

#include <functional>

#include "common/cluster/cluster_map.h"
#include "common/proto/meta.pb.h"
#include "meta/placement/policy.h"

namespace weft::meta {

// Turns a wish into groups on distinct targets, which its policy chooses unless it names some. What
// the cluster cannot give fails with EINVAL.
Result<pb::Layout> place_file(const pb::LayoutSpec& spec, const ClusterMap& map, Occasion occasion);

// A directory's default may name or count on targets that have been drained since. Its files then
// make do with the rest.
pb::LayoutSpec without_drained(pb::LayoutSpec spec, const ClusterMap& map);

// A layout of the same shape, on today's groups.
Result<pb::Layout> place_anew(const pb::Layout& old, const ClusterMap& map, Occasion occasion);

// The directory's home is the shard of its first range. It is chosen only if the spec names none.
Result<pb::PartitionMap> place_directory(const pb::DirectorySpec& spec, uint32_t shard_count,
                                         const std::function<uint64_t()>& choose_home);

}  // namespace weft::meta
