#pragma once

#include <functional>
#include <memory>
#include <set>

#include "common/cluster/cluster_view.h"

namespace weft::check {

// The records of all shards at one moment, with each transaction either whole or absent.
class Snapshot : Pinned {
 public:
  using Visitor = std::function<Status(std::string_view key, std::string_view value)>;

  // An intent or a decision that was stored at that moment.
  struct Pending {
    ShardId shard{};
    char tag = 0;
    uint64_t transaction = 0;

    auto operator<=>(const Pending&) const = default;
  };

  // Does the work on a new snapshot, which the shards keep until it ends.
  static Task<Status> with(ClusterView& cluster, std::function<Task<Status>(Snapshot&)> work);

  // Visits a shard's keys that start with the prefix, in order, until the visitor fails.
  Task<Status> scan(ShardId shard, std::string prefix, Visitor visit);

  // Of those that were pending, the ones that the shards still have now.
  Task<Result<std::set<Pending>>> still_pending();

  [[nodiscard]] ClusterView& cluster() const { return cluster_; }
  [[nodiscard]] uint64_t id() const { return id_; }
  [[nodiscard]] const std::vector<ShardId>& shards() const { return shards_; }

  // Intents that were decided, and could not be carried out.
  [[nodiscard]] const std::set<Pending>& failed() const { return failed_; }

 private:
  explicit Snapshot(ClusterView& cluster) : cluster_(cluster) {}

  Task<Status> take();
  Task<Status> try_to_take();
  Task<Status> check_no_shard_joined();
  Task<Status> settle();
  Task<Result<std::set<Pending>>> list_pending(uint64_t snapshot);
  Task<Status> read(ShardId shard, uint64_t snapshot, std::string prefix, bool keys_only,
                    Visitor visit);
  Task<Status> touch(uint64_t snapshot);
  Task<Status> keep_alive();

  template <class Request, class Reply>
  Task<Status> tell_all(const Method<Request, Reply>& method, Request request, Duration timeout);

  ClusterView& cluster_;
  uint64_t id_ = 0;
  std::vector<ShardId> shards_;
  std::set<Pending> pending_;
  std::set<Pending> failed_;
  bool in_use_ = true;
  WaitQueue finished_;
};

}  // namespace weft::check
