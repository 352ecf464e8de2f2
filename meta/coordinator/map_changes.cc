#include "meta/coordinator/map_changes.h"

#include "common/cluster/copies.h"
#include "common/cluster/ids.h"
#include "meta/coordinator/sorted_lists.h"

namespace weft {
namespace {

using Group = pb::ClusterMap::Group;
using Server = pb::ClusterMap::Server;
using Shard = pb::ClusterMap::Shard;
using Target = pb::ClusterMap::Target;

}  // namespace

std::vector<std::string> describe_changes(const pb::ClusterMap& old, const pb::ClusterMap& map) {
  std::vector<std::string> lines;
  const auto compare = [&lines](const auto* before, const auto& after, const std::string& name) {
    if (before == nullptr) return;
    if (before->duty() != after.duty()) {
      lines.push_back(name + " is " + name_of(after.duty()));
    } else if (before->down() != after.down() && after.duty() != pb::ClusterMap::RETIRED) {
      lines.push_back(name + (after.down() ? " is down" : " is back"));
    }
  };
  for (const Target& target : map.targets()) {
    compare(find_in(old.targets(), target.id(), &Target::id), target,
            "target " + std::to_string(target.id()));
  }
  for (const Server& server : map.servers()) {
    compare(find_in(old.servers(), server.node(), &Server::node), server,
            name_of(NodeId{server.node()}));
  }
  for (const Group& group : map.groups()) {
    const Group* before = find_in(old.groups(), group.id(), &Group::id);
    if (before == nullptr || before->lost() == group.lost()) continue;
    lines.push_back("group " + std::to_string(group.id()) + " is given up as lost");
  }
  for (const Shard& shard : map.shards()) {
    const Shard* before = find_in(old.shards(), shard.id(), &Shard::id);
    const uint32_t primary = shard.copies().members(0);
    if (before == nullptr || before->copies().members(0) == primary) continue;
    lines.push_back(name_of(shard_node(ShardId{shard.id()})) + " moves to " +
                    name_of(node_id(Role::meta, primary)));
  }
  return lines;
}

}  // namespace weft
