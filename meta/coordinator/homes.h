#pragma once

#include <string>

#include "common/proto/cluster.pb.h"
#include "meta/coordinator/conditions.h"

// Which groups there are, and where their copies belong. Pure functions.
namespace weft {

// Enough that a lost target is rebuilt from many others, and a later one can take a fair share.
inline constexpr uint32_t groups_per_target = 16;

// Whether the target may be given a copy of a group in that pool.
bool can_take(const pb::ClusterMap::Target& target, const std::string& pool);

// A target takes new files through the groups that it is the first home of.
void add_groups(pb::ClusterMap& map);

// Down to the number that is wanted. The worst go first, and the later of equals.
void trim_homes(pb::Copies& copies, const ConditionOf& condition);

// Up to that number, and in the place of those that are lost.
void find_homes(const pb::ClusterMap& map, pb::ClusterMap::Group& group,
                const ConditionOf& condition);

// Chooses each group's partners again, as if the targets had all joined at once. Hosts that join
// one by one would leave the first with most of the copies, and moving them is free while they are
// empty.
void deal_partners_again(pb::ClusterMap& map, const Conditions& conditions);

}  // namespace weft
