#pragma once

#include "meta/admin/restore_check.h"
#include "meta/admin/snapshots.h"
#include "meta/coherence/file_locks.h"
#include "meta/coherence/holds.h"
#include "meta/coherence/leases.h"
#include "meta/data/collector.h"
#include "meta/data/cutter.h"
#include "meta/data/patrol.h"
#include "meta/data/placement.h"
#include "meta/data/recounter.h"
#include "meta/data/sweeper.h"
#include "meta/placement/placer.h"
#include "meta/quota/labeller.h"
#include "meta/quota/limits.h"
#include "meta/transaction/leader.h"
#include "meta/transaction/participant.h"
#include "meta/transaction/splitter.h"

namespace weft::meta {

// The parts of one shard. The operations in ops/ are functions over it.
struct Shard : Pinned {
  Shard(ClusterView& view, KvStore& kv, ShardId shard, const Settings& tuning)
      : id(shard), settings(tuning), cluster(view), store(kv, shard) {}

  // When work that starts now gives up: a little before its caller does, so that the cause arrives.
  [[nodiscard]] Instant deadline() const { return now() + (settings.deadline * 9 / 10); }

  ShardId id;
  Settings settings;
  ClusterView& cluster;
  Store store;
  Placer placer{id, cluster};

  Sessions sessions{store, cluster, settings};
  Leases leases{id, sessions, cluster.endpoint(), settings.meta_memory / 4};
  Holds holds{sessions, cluster.endpoint()};
  FileLocks file_locks{sessions, cluster.endpoint(), settings};

  KeyLocks key_locks;
  Pause pause;
  Leader leader{*this};
  Participant participant{*this};
  Splitter splitter{*this};

  Collector collector{store, cluster, sessions, holds};
  Cutter cutter{*this};
  Sweeper sweeper{store, cluster, sessions, settings};
  Recounter recounter{*this};
  Patrol patrol{store, cluster, settings};

  Registry registry{store};
  Limits limits{store, cluster, registry};
  Labeller labeller{*this};

  Snapshots snapshots{store, pause};
  RestoreCheck restore_check{*this};
};

}  // namespace weft::meta
