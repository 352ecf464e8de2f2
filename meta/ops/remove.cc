#include "common/layout/partition.h"
#include "meta/ops/ops.h"

namespace weft::meta {
namespace {

Answer<Plan> plan_remove(Shard* shard, const pb::RemoveRequest* request) {
  WEFT_CO_ASSIGN(const pb::Entry entry,
                 co_await find_entry(shard, shard->id, request->directory(), request->name()));
  if (entry.inode() == 0) co_return fail(ENOENT);
  if (request->is_directory() != S_ISDIR(entry.type())) {
    co_return fail(request->is_directory() ? ENOTDIR : EISDIR);
  }
  Plan plan;
  plan.token = request->token();
  plan.add(shard->id, set_entry(entry, 0, 0));
  WEFT_CO_TRY(co_await plan_unlink(shard, entry, &plan));
  co_return plan;
}

}  // namespace

Answer<pb::Outcome> remove(Shard* shard, Caller caller, pb::RemoveRequest request) {
  co_return co_await shard->leader.mutate(caller, std::bind_front(plan_remove, shard, &request));
}

Task<Status> plan_unlink(Shard* shard, pb::Entry entry, Plan* plan) {
  const InodeId id{entry.inode()};
  pb::Change unlink = relink(entry.inode(), -1);
  if (S_ISDIR(entry.type())) {
    const auto directory = co_await find_inode(shard, id);
    if (!directory)
      co_return directory.failed_with(ESTALE) ? fail(EAGAIN) : fail(directory.error());
    // Expecting as many partitions as we drop excludes a split in between.
    unlink.mutable_relink()->set_partitions(directory->partitions().ranges_size());
    for (const auto& range : directory->partitions().ranges()) {
      pb::Change drop;
      drop.set_drop_partition(entry.inode());
      plan->add(ShardId{range.shard()}, std::move(drop));
    }
  }
  plan->add(home_of(id), std::move(unlink));
  co_return {};
}

}  // namespace weft::meta
