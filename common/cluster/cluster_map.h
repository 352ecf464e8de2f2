#pragma once

#include <map>
#include <vector>

#include "common/cluster/copies.h"
#include "common/cluster/ids.h"
#include "common/runtime/result.h"

namespace weft {

// One version of the map, indexed. Lookups of what it lacks fail with EREMCHG.
class ClusterMap {
 public:
  struct Target {
    NodeId node{};     // Its server.
    NodeId reactor{};  // The one of that server which takes its requests.
    std::vector<std::string> pools;
    std::map<std::string, std::vector<GroupId>> groups;  // Those it is the first home of, by pool.
    uint64_t incarnation = 0;
    std::vector<pb::Ending> endings;
    bool down = false;
    pb::ClusterMap::Duty duty = pb::ClusterMap::SERVING;
  };

  ClusterMap() = default;
  explicit ClusterMap(pb::ClusterMap map);

  [[nodiscard]] uint64_t version() const { return map_.version(); }
  [[nodiscard]] const pb::ClusterMap& message() const { return map_; }
  [[nodiscard]] const std::map<TargetId, Target>& targets() const { return targets_; }

  // Of the servers, of their other reactors, and of the shards.
  [[nodiscard]] const std::map<NodeId, std::string>& addresses() const { return addresses_; }

  // Shards 0 to this, less one, all have a host.
  [[nodiscard]] uint32_t shard_count() const { return shard_count_; }

  // The servers that take writes for some group, without their other reactors.
  [[nodiscard]] std::vector<NodeId> storage_nodes() const;

  [[nodiscard]] bool leads(TargetId target, GroupId group) const;
  [[nodiscard]] bool takes_writes(TargetId target) const;
  [[nodiscard]] bool is_lost(GroupId group) const;

  // A storage server drains or is retired once all its targets do or are.
  [[nodiscard]] pb::ClusterMap::Duty duty_of(NodeId server) const;
  [[nodiscard]] pb::ClusterMap::Duty duty_of(TargetId target) const;

  // Null where the map lacks it. Copies have at least one member.
  [[nodiscard]] const pb::Copies* copies_of(GroupId group) const;
  [[nodiscard]] const pb::Copies* copies_of(ShardId shard) const;
  [[nodiscard]] const pb::ClusterMap::Server* server(NodeId node) const;

  [[nodiscard]] Result<TargetId> primary_of(GroupId group) const;
  [[nodiscard]] Result<NodeId> node_of(GroupId group) const;
  [[nodiscard]] Result<NodeId> node_of(TargetId target) const;
  [[nodiscard]] Result<NodeId> node_of(ShardId shard) const;

 private:
  pb::ClusterMap map_;
  std::map<NodeId, std::string> addresses_;
  std::map<TargetId, Target> targets_;
  std::map<GroupId, int> groups_;  // These two give places in the message.
  std::map<ShardId, int> shards_;
  uint32_t shard_count_ = 0;
};

}  // namespace weft
