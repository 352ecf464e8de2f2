#pragma once

#include <memory>

#include "common/cluster/cluster_view.h"
#include "common/config/settings.h"
#include "common/kv/identity.h"

namespace weft {

// One copy of a metadata shard, which serves the shard while the map has it as the primary. Destroy
// the reactor's tasks before it.
class ShardServer : Pinned {
 public:
  static StoreIdentity identity(const std::string& cluster, ShardId shard);

  // Joins the cluster. `about` gives the pid, the dir, and how many copies the shard is to have.
  static Task<Result<std::unique_ptr<ShardServer>>> start(ClusterView* cluster, KvStore* store,
                                                          ShardId shard, Settings settings,
                                                          pb::ServiceReport about);
  ~ShardServer();

  // Ends when it can no longer serve. EREMCHG says that another server has taken the shard over,
  // and that a new one should be started on this store, to follow.
  Task<Error> ended();

  // Makes all that was acknowledged durable, before the process ends.
  Task<Status> stop();

 private:
  struct Parts;

  explicit ShardServer(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace weft
