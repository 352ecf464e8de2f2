#pragma once

#include "common/cluster/cluster_view.h"
#include "meta/replication/ranges.h"

namespace weft::meta {

// One metadata server's copy of its shard. While another server leads, it does as that one says.
class Copy : Pinned {
 public:
  Copy(ClusterView& view, KvStore& kv, ShardId id) : cluster(view), store(kv), shard(id) {}

  void serve();

  [[nodiscard]] uint32_t holder() const { return number_of(cluster.endpoint().self().id); }

  // Null until the map has this incarnation. Before that it may overrate what our store holds.
  [[nodiscard]] const pb::Copies* copies() const;
  [[nodiscard]] bool leads() const;

  // Passes the status on. After EIO the coordinator is told to look for another primary.
  Status watch(Status status);
  [[nodiscard]] const Status& health() const { return health_; }

  ClusterView& cluster;
  KvStore& store;
  const ShardId shard;
  const uint64_t incarnation = random_u64() | 1;

 private:
  Task<Status> check_follows(const pb::FollowShardRequest& request);
  Task<Result<pb::FollowShardReply>> follow(Caller caller, pb::FollowShardRequest request);
  Task<Result<pb::FollowShardReply>> sync(Caller caller, pb::FollowShardRequest request);

  uint64_t round_epoch_ = 0;
  std::string round_;  // The pieces so far.
  Status health_;
};

}  // namespace weft::meta
