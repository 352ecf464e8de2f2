#include "meta/ops/ops.h"

namespace weft::meta {
namespace {

constexpr int max_depth = 4096;

// Plans that the entry's inode moves to another directory. A directory must not come to lie below
// itself, so the transaction pins the way up from its new parent: of two renames that would make a
// loop together, each pins the directory that the other moves.
Task<Status> plan_move(Shard* shard, pb::Entry entry, uint64_t to_directory, Plan* plan) {
  plan->add(home_of(InodeId{entry.inode()}), relink(entry.inode(), 0, to_directory));
  // Or it could slip past the labeller of a new project.
  WEFT_CO_TRY(co_await shard->labeller.plan(entry, entry.project(), plan));
  if (!S_ISDIR(entry.type())) co_return {};

  uint64_t above = to_directory;
  for (int depth = 0; above != entry.directory() && InodeId{above} != root_inode; ++depth) {
    if (above == entry.inode()) co_return fail(EINVAL);
    if (depth == max_depth) co_return fail(ELOOP, "the new parent is over {} deep", max_depth);
    const auto inode = co_await find_inode(shard, InodeId{above});
    if (!inode && !inode.failed_with(ESTALE)) co_return fail(inode.error());
    if (!inode || inode->links() == 0) co_return fail(depth == 0 ? ENOENT : EAGAIN);

    pb::Change pin;
    pin.mutable_expect_parent()->set_directory(above);
    pin.mutable_expect_parent()->set_parent(inode->parent());
    plan->add(home_of(InodeId{above}), std::move(pin));
    above = inode->parent();
  }
  co_return {};
}

Status check_replaceable(const pb::Entry& from, const pb::Entry& to) {
  if (to.inode() == from.directory()) return fail(ENOTEMPTY);
  if (S_ISDIR(from.type()) == S_ISDIR(to.type())) return {};
  return fail(S_ISDIR(from.type()) ? ENOTDIR : EISDIR);
}

Answer<Plan> plan_rename(Shard* shard, const pb::RenameRequest* request) {
  const ShardId to_shard{request->to_shard()};
  const bool exchange = request->mode() == pb::RenameRequest::EXCHANGE;
  WEFT_CO_ASSIGN(const pb::Entry from,
                 co_await find_entry(shard, shard->id, request->directory(), request->name()));
  WEFT_CO_ASSIGN(const pb::Entry to,
                 co_await find_entry(shard, to_shard, request->to_directory(), request->to_name()));
  if (from.inode() == 0 || (exchange && to.inode() == 0)) co_return fail(ENOENT);
  if (from.project() != to.project()) {
    co_return fail(from.directory() == to.directory() ? EAGAIN : EXDEV);
  }
  if (request->mode() == pb::RenameRequest::NO_REPLACE && to.inode() != 0) co_return fail(EEXIST);

  Plan plan;
  plan.token = request->token();
  if (from.inode() == to.inode()) {
    // Two links of one file, unless we have read the names on either side of another's rename.
    plan.add(shard->id, expect_entry(from));
    plan.add(to_shard, expect_entry(to));
    co_return plan;
  }
  plan.add(shard->id, exchange ? set_entry(from, to.inode(), to.type()) : set_entry(from, 0, 0));
  plan.add(to_shard, set_entry(to, from.inode(), from.type()));
  WEFT_CO_TRY(co_await plan_move(shard, from, to.directory(), &plan));
  if (exchange) {
    WEFT_CO_TRY(co_await plan_move(shard, to, from.directory(), &plan));
  } else if (to.inode() != 0) {
    WEFT_CO_TRY(check_replaceable(from, to));
    WEFT_CO_TRY(co_await plan_unlink(shard, to, &plan));
  }
  co_return plan;
}

}  // namespace

Answer<pb::Outcome> rename(Shard* shard, Caller caller, pb::RenameRequest request) {
  co_return co_await shard->leader.mutate(caller, std::bind_front(plan_rename, shard, &request));
}

}  // namespace weft::meta
