#pragma once

#include "tests/sim/jobs.h"

namespace weft::sim {

// Does to a cluster, as its seed decides, what its copies should hide from the jobs.
class Faults : Pinned {
 public:
  Faults(Cluster& cluster, Jobs& jobs);

  // Either a few overlapping faults that lose nothing, or one that loses what a server has stored.
  // Without `may_destroy`, one copy is enough for jobs to see only a stall.
  void strike(bool may_destroy = true);

  // Ends every fault, and says whether all copies then came in sync.
  bool recover();

  // Gives the number of findings, all of which were repaired.
  Result<size_t> scrub();

  // These keep, drop or tear what was not synced.
  void cut_storage_power();
  void cut_all_power();

 private:
  void interrupt();
  void destroy();
  void break_drive(Cluster::StorageHost& host);
  void corrupt(Cluster::StorageHost& host);
  void lose_for_good(Cluster::StorageHost& host);
  void cut_power(Cluster::StorageHost& host);
  void cut_power(Cluster::MetaHost& host);

  Process& any_service();
  void note(std::string_view what, const Process& process);
  void wait(Duration longest) { jobs_.run_for(random_.between(0ms, longest)); }

  Cluster& cluster_;
  Jobs& jobs_;
  SeededRandom random_;
  Mount& admin_ = cluster_.mount(Key());  // A scrub takes the server key.
  std::vector<Process*> paused_;
};

// Whether every member of each group and shard has stored the same.
std::vector<std::string> compare_copies(Cluster& cluster);

}  // namespace weft::sim
