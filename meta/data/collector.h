#pragma once

#include <map>

#include "meta/coherence/holds.h"

namespace weft::meta {

// Frees what has lost its last name. An orphan becomes garbage once nobody has it open, and its
// chunks are deleted once that is synced, so no power cut brings back a file without its bytes.
class Collector : Pinned {
 public:
  Collector(Store& store, ClusterView& cluster, Sessions& sessions, Holds& holds)
      : store_(store), cluster_(cluster), sessions_(sessions), holds_(holds) {}

  Status recover();
  void start();
  void add_orphan(InodeId inode);
  void wake();

 private:
  Task<> keep_reaping();
  Task<Status> reap_orphans();
  Task<> keep_deleting();
  Task<Status> delete_garbage();
  Task<Status> delete_batch(std::map<DataId, pb::Garbage> garbage);

  Store& store_;
  ClusterView& cluster_;
  Sessions& sessions_;
  Holds& holds_;
  std::map<InodeId, Instant> orphans_;  // With the time from which each may go.
  bool any_garbage_ = true;
  WaitQueue work_;
};

}  // namespace weft::meta
