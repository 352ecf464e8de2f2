#pragma once

#include "common/proto/quota.pb.h"
#include "common/runtime/sync.h"
#include "meta/transaction/leader.h"

namespace weft::meta {

// Hands a new project down its tree. The transaction that labels a directory marks each of its
// partitions, and each shard works off its own marks, so the work goes on after any crash.
// Whatever enters a labelled partition meanwhile is labelled as it does.
class Labeller : Pinned {
 public:
  explicit Labeller(Shard& shard) : shard_(shard) {}

  void start() { spawn(keep_labelling()); }
  void wake();

  // Adds to the plan that the entry's inode joins the project, unless it has one.
  Task<Status> plan(pb::Entry entry, uint32_t project, Plan* plan);
  static void plan_directory(const pb::Inode& directory, uint32_t project, Plan& plan);

  Result<pb::LabellingReport> report();

 private:
  Result<std::vector<InodeId>> marked(uint64_t from, size_t most);
  Task<> keep_labelling();
  Task<Status> label_all();
  Task<Status> label_partition(InodeId directory);
  Task<Result<Plan>> plan_page(const std::vector<pb::Entry>* entries, uint32_t project);

  Shard& shard_;
  bool any_marked_ = true;
  uint64_t names_done_ = 0;
  WaitQueue work_;
};

}  // namespace weft::meta
