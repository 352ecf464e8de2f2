#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/cluster/cluster_view.h"
#include "common/config/settings.h"
#include "common/disk/disk.h"
#include "common/kv/identity.h"
#include "common/proto/base.pb.h"
#include "common/proto/storage.pb.h"

namespace weft {

class TargetSet;

// One storage server. Each of its reactors serves some of its targets on an endpoint of its own,
// and the first also speaks for the whole: it announces, reports and fences. Destroy that reactor's
// tasks before it, and it before the endpoint's transport.
class StorageServer : Pinned {
 public:
  // The disk and the index outlive the server.
  struct Target {
    TargetId id{};
    std::string dir;  // For reports and messages.
    std::vector<std::string> pools;
    Disk* disk = nullptr;
    KvStore* index = nullptr;
  };

  // The targets that were opened on another reactor.
  struct Share {
    Sibling reactor;
    std::vector<Target> targets;
  };

  static StoreIdentity identity(const std::string& cluster, TargetId target);

  // Recovers the targets, and joins the cluster. `about` gives the pid and the dir. The others are
  // reactors 1, 2 and so on, and serve until their threads end.
  static Task<Result<std::unique_ptr<StorageServer>>> start(ClusterView* cluster,
                                                            std::vector<Target> targets,
                                                            Settings settings,
                                                            pb::ServiceReport about,
                                                            std::vector<Share> others = {});
  ~StorageServer();

  // Stops answering, and makes all that was acknowledged durable. Requests may still be running.
  Task<Status> stop();

 private:
  struct Other {
    Sibling reactor;
    TargetSet* targets = nullptr;  // Its thread keeps them.
  };

  StorageServer(ClusterView& cluster, pb::ServiceReport about);

  Task<Status> open(std::vector<Target> own, std::vector<Share> others, Settings settings);
  Task<Status> open_own(std::vector<Target> targets, Settings settings, uint64_t cache_bytes);
  static Task<Status> open_other(Other* other, Share share, Settings settings,
                                 uint64_t cache_bytes);
  Task<Status> join();
  Task<pb::ServiceReport> report();
  Task<Result<pb::Empty>> fence(Caller caller, pb::FenceRequest request);

  // Calls a member of each reactor's targets on that reactor, side by side.
  template <class Member, class... Arguments>
  Task<Status> on_each(Member member, Arguments... arguments);

  ClusterView& cluster_;
  pb::ServiceReport about_;
  std::unique_ptr<TargetSet> own_;
  std::vector<Other> others_;
};

}  // namespace weft
