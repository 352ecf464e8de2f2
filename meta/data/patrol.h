#pragma once

#include "common/cluster/cluster_view.h"
#include "common/config/settings.h"
#include "meta/store/store.h"

namespace weft::meta {

// Has movers apply the tier policies of this shard's directories, at each interval. With no policy
// it sleeps.
class Patrol : Pinned {
 public:
  Patrol(Store& store, ClusterView& cluster, const Settings& settings)
      : store_(store), cluster_(cluster), settings_(settings) {}

  void start() { spawn(run()); }

  // A policy has been set.
  void wake() {
    due_ = true;
    woken_.wake_all();
  }

 private:
  Task<> run();
  Task<Status> start_pass(InodeId directory);

  Store& store_;
  ClusterView& cluster_;
  const Settings& settings_;
  bool due_ = false;
  WaitQueue woken_;
};

}  // namespace weft::meta
