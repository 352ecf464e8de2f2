#pragma once

#include <memory>
#include <vector>

#include "server/replication/follower.h"
#include "server/replication/healer.h"
#include "server/service/storage_service.h"
#include "server/storage_server.h"

namespace weft {

// The targets that one reactor of a storage server serves, on that reactor's endpoint. It is used
// on that reactor alone, and dies after its tasks and before its transport.
class TargetSet : Pinned {
 public:
  // Recovers the targets. Each caches up to `cache_bytes` of decoded records.
  static Task<Result<std::unique_ptr<TargetSet>>> open(ClusterView* cluster,
                                                       std::vector<StorageServer::Target> targets,
                                                       Settings settings, uint64_t cache_bytes);
  ~TargetSet();

  // As they were found. They never change, so any thread may ask.
  [[nodiscard]] std::vector<Membership> memberships() const;

  // Has the new targets remember which map has admitted them.
  Task<Status> remember(uint64_t map_id);

  // Puts the handlers in place. Opening the endpoint is left to the caller.
  void serve();

  void add_to(pb::ServiceReport& service) const;
  Task<Status> fence(SessionId session);
  Task<Status> stop();

 private:
  struct OpenTarget {
    StorageServer::Target target;
    Membership membership;
    std::unique_ptr<ChunkStore> store;
  };

  struct Services {
    Services(ClusterView& cluster, std::map<TargetId, ChunkStore*> stores, const Settings& settings)
        : roster(cluster, std::move(stores), settings),
          clients(roster, copier, settings),
          primaries(roster, settings) {}

    Roster roster;
    Copier copier{roster};
    StorageService clients;
    FollowerService primaries;
    std::map<TargetId, Healer> healers;
  };

  TargetSet(ClusterView& cluster, const Settings& settings)
      : cluster_(cluster), settings_(settings) {}

  void write_figures(metrics::Sheet& sheet) const;

  ClusterView& cluster_;
  Settings settings_;
  std::vector<OpenTarget> targets_;
  std::unique_ptr<Services> services_;
  metrics::Source figures_{std::bind_front(&TargetSet::write_figures, this)};
};

}  // namespace weft
