#pragma once

#include "meta/coherence/sessions.h"
#include "meta/data/groups.h"

namespace weft::meta {

// Deletes the data that was written under ids which a power cut made the shard forget. The store
// records, at each start, the range in which any such id lies, and no inode names one in it.
class Sweeper : Pinned {
 public:
  Sweeper(Store& store, ClusterView& cluster, Sessions& sessions, const Settings& settings)
      : store_(store), cluster_(cluster), sessions_(sessions), settings_(settings) {}

  Status recover();
  void start();

 private:
  Task<> run();
  Task<> sweep_everywhere();
  Task<Status> sweep(Groups* groups, std::set<GroupId>* swept, GroupId group);

  Store& store_;
  ClusterView& cluster_;
  Sessions& sessions_;
  const Settings& settings_;
  std::map<uint64_t, uint64_t> ranges_;  // The first id of each, and the one after its last.
};

}  // namespace weft::meta
