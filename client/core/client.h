#pragma once

#include "client/core/cache/data_cache.h"
#include "client/core/file/locks.h"
#include "client/core/file/open_files.h"
#include "client/core/file/walks.h"
#include "client/core/names/metadata.h"
#include "client/core/names/mutations.h"
#include "client/core/quotas.h"

namespace weft::client {

// One client of a cluster, on one reactor. Adapters call its parts. Drop every FileRef and destroy
// the reactor's tasks before it.
struct Client : Pinned {
  Client(ClusterView& view, const Settings& tuning, Kernel& front, Process process);

  // Returns once the root's shard knows us.
  Task<Status> start();

  // Publishes what is buffered, and ends the session.
  Task<Status> stop();

  Task<Result<pb::Usage>> usage();

  Settings settings;
  ClusterView& cluster;
  Kernel& kernel;
  const Key& key = cluster.endpoint().self().key;
  InodeId root = key.rights().root;  // Where paths start.
  Session session;
  MetadataCache cache{session, kernel, settings.client_metadata_cache};
  Targets targets;
  std::unique_ptr<DataCache> data_cache;  // An adapter may set it, before the first read.
  Quotas quotas{cluster};
  OpenFiles files{*this};
  Metadata metadata{*this};
  Mutations mutations{*this};
  Locks locks{*this};
  Walks walks{*this};

 private:
  Task<Status> reclaim(ShardId shard);
  Task<Result<pb::Empty>> recall(Caller caller, pb::RecallRequest request);
  Task<Result<pb::Empty>> recall_hold(Caller caller, pb::Hold request);
  Task<Result<pb::Empty>> settle(Caller caller, pb::InodeRequest request);
};

}  // namespace weft::client
