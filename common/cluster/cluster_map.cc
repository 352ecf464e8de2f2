#include "common/cluster/cluster_map.h"

#include <optional>
#include <set>

namespace weft {

ClusterMap::ClusterMap(pb::ClusterMap map) : map_(std::move(map)) {
  for (const auto& server : map_.servers()) {
    addresses_[NodeId{server.node()}] = server.address();
    for (uint32_t reactor = 0; const std::string& address : server.other_addresses()) {
      addresses_[reactor_node(NodeId{server.node()}, ++reactor)] = address;
    }
  }
  for (const auto& target : map_.targets()) {
    const NodeId server{target.node()};
    const NodeId reactor = reactor_node(server, target.reactor());
    targets_[TargetId{target.id()}] = {
        .node = server,
        .reactor = addresses_.contains(reactor) ? reactor : server,
        .pools = {target.pools().begin(), target.pools().end()},
        .incarnation = target.incarnation(),
        .endings = {target.endings().begin(), target.endings().end()},
        .down = target.down(),
        .duty = target.duty()};
  }
  const auto known = [this](uint32_t target) { return targets_.contains(TargetId{target}); };
  for (int place = 0; place < map_.groups_size(); ++place) {
    const pb::ClusterMap::Group& group = map_.groups(place);
    const pb::Copies& copies = group.copies();
    if (copies.members().empty() || copies.homes().empty() ||
        !std::ranges::all_of(copies.homes(), known) ||
        !std::ranges::all_of(holders_of(copies), known)) {
      continue;
    }
    groups_[GroupId{group.id()}] = place;
    if (group.lost()) continue;
    targets_[TargetId{copies.homes(0)}].groups[group.pool()].push_back(GroupId{group.id()});
  }
  for (int place = 0; place < map_.shards_size(); ++place) {
    const pb::ClusterMap::Shard& shard = map_.shards(place);
    if (shard.copies().members().empty()) continue;
    const auto primary = addresses_.find(node_id(Role::meta, shard.copies().members(0)));
    if (primary == addresses_.end()) continue;
    shards_[ShardId{shard.id()}] = place;
    addresses_[shard_node(ShardId{shard.id()})] = primary->second;
  }
  while (shards_.contains(ShardId{shard_count_})) ++shard_count_;
}

std::vector<NodeId> ClusterMap::storage_nodes() const {
  std::set<NodeId> nodes;
  for (const auto& [id, place] : groups_) {
    for (const uint32_t holder : holders_of(map_.groups(place).copies())) {
      nodes.insert(targets_.at(TargetId{holder}).node);
    }
  }
  return {nodes.begin(), nodes.end()};
}

bool ClusterMap::leads(TargetId target, GroupId group) const {
  const pb::Copies* copies = copies_of(group);
  return copies != nullptr && copies->members(0) == raw(target);
}

bool ClusterMap::takes_writes(TargetId target) const {
  return std::ranges::any_of(map_.groups(), [target](const auto& group) {
    return weft::takes_writes(group.copies(), raw(target));
  });
}

bool ClusterMap::is_lost(GroupId group) const {
  const auto found = groups_.find(group);
  return found != groups_.end() && map_.groups(found->second).lost();
}

pb::ClusterMap::Duty ClusterMap::duty_of(NodeId server) const {
  std::optional<pb::ClusterMap::Duty> least;
  for (const auto& [id, target] : targets_) {
    if (target.node == server) least = std::min(least.value_or(target.duty), target.duty);
  }
  const pb::ClusterMap::Server* entry = this->server(server);
  return least.value_or(entry == nullptr ? pb::ClusterMap::SERVING : entry->duty());
}

pb::ClusterMap::Duty ClusterMap::duty_of(TargetId target) const {
  const auto found = targets_.find(target);
  return found == targets_.end() ? pb::ClusterMap::SERVING : found->second.duty;
}

const pb::Copies* ClusterMap::copies_of(GroupId group) const {
  const auto found = groups_.find(group);
  return found == groups_.end() ? nullptr : &map_.groups(found->second).copies();
}

const pb::Copies* ClusterMap::copies_of(ShardId shard) const {
  const auto found = shards_.find(shard);
  return found == shards_.end() ? nullptr : &map_.shards(found->second).copies();
}

const pb::ClusterMap::Server* ClusterMap::server(NodeId node) const {
  const auto found =
      std::ranges::lower_bound(map_.servers(), raw(node), {}, &pb::ClusterMap::Server::node);
  return found != map_.servers().end() && found->node() == raw(node) ? &*found : nullptr;
}

Result<TargetId> ClusterMap::primary_of(GroupId group) const {
  const pb::Copies* copies = copies_of(group);
  if (copies == nullptr) return fail(EREMCHG, "the cluster map has no group {}", raw(group));
  return TargetId{copies->members(0)};
}

Result<NodeId> ClusterMap::node_of(GroupId group) const {
  WEFT_ASSIGN(const TargetId target, primary_of(group));
  return node_of(target);
}

Result<NodeId> ClusterMap::node_of(TargetId target) const {
  const auto found = targets_.find(target);
  if (found == targets_.end()) {
    return fail(EREMCHG, "the cluster map has no target {}", raw(target));
  }
  return found->second.reactor;
}

Result<NodeId> ClusterMap::node_of(ShardId shard) const {
  if (!shards_.contains(shard)) return fail(EREMCHG, "the cluster map has no shard {}", raw(shard));
  return shard_node(shard);
}

}  // namespace weft
