#include <linux/limits.h>

#include "common/posix/acl.h"
#include "common/posix/xattr.h"
#include "meta/ops/ops.h"
#include "meta/store/keys.h"
#include "meta/store/seal.h"

namespace weft::meta {
namespace {

Status change_attributes(Shard& shard, SessionId session, const pb::SetAttributesRequest& request,
                         pb::Inode& inode, Edit& edit) {
  WEFT_TRY(check_mutable(inode));
  if (request.has_size()) WEFT_TRY(resize(shard, session, request.size(), inode, edit));
  if (request.has_mode()) set_permissions(inode, request.mode());
  if (request.has_uid()) inode.set_uid(request.uid());
  if (request.has_gid()) inode.set_gid(request.gid());
  if (request.has_atime()) *inode.mutable_atime() = request.atime();
  if (request.has_mtime()) *inode.mutable_mtime() = request.mtime();
  *inode.mutable_ctime() = edit.time();
  return {};
}

// The kernel judges by a directory's owner, group and sticky bit without asking whether they are
// current. Only a lookup brings it the new ones, so the loans of the directory's name must end.
bool needs_new_lookups(const pb::SetAttributesRequest& request, const pb::Inode& inode) {
  return S_ISDIR(inode.mode()) && inode.parent() != 0 &&
         ((request.has_uid() && request.uid() != inode.uid()) ||
          (request.has_gid() && request.gid() != inode.gid()) ||
          (request.has_mode() && ((request.mode() ^ inode.mode()) & S_ISVTX) != 0));
}

// An inode does not know its name, which may be in any partition of its parent.
Task<Status> plan_recall_of_place(Shard* shard, InodeId directory, InodeId parent, Plan* plan) {
  const Result<pb::Inode> found = co_await find_inode(shard, parent);
  if (found.failed_with(ESTALE)) co_return {};  // The directory has left it, or has lost its name.
  WEFT_CO_TRY(found);
  for (const auto& range : found->partitions().ranges()) {
    pb::Change recall;
    recall.set_recall_place(raw(directory));
    plan->add(ShardId{range.shard()}, std::move(recall));
  }
  co_return {};
}

Answer<Plan> plan_attributes(Shard* shard, SessionId session,
                             const pb::SetAttributesRequest* request) {
  const InodeId id{request->inode()};
  WEFT_CO_ASSIGN(const pb::Inode before, co_await find_inode(shard, id));
  Plan plan;
  // A directory's mtime is its partitions' latest change, so setting it clears them all.
  int cleared = 0;
  if (request->has_mtime()) {
    for (const auto& range : before.partitions().ranges()) {
      pb::Change clear;
      clear.set_clear_changed(raw(id));
      if (before.links() > 0) plan.add(ShardId{range.shard()}, std::move(clear));
      ++cleared;
    }
  }
  const uint64_t recalled_in = needs_new_lookups(*request, before) ? before.parent() : 0;
  if (recalled_in != 0) {
    WEFT_CO_TRY(co_await plan_recall_of_place(shard, id, InodeId{recalled_in}, &plan));
  }
  plan.claims.add(key::inode(id), Claim::exclusive);
  plan.update = [=](Edit& edit) -> Status {
    WEFT_ASSIGN(pb::Inode * inode, edit.inode(id));
    if (request->has_mtime() && inode->partitions().ranges_size() != cleared) return fail(EAGAIN);
    if (needs_new_lookups(*request, *inode) && inode->parent() != recalled_in) return fail(EAGAIN);
    return change_attributes(*shard, session, *request, *inode, edit);
  };
  co_return plan;
}

Status change_xattr(const pb::SetXattrRequest& request, pb::Inode& inode) {
  WEFT_TRY(check_mutable(inode));
  const std::string& name = request.xattr().name();
  const std::string& value = request.xattr().value();
  const bool is_acl = name == access_acl_name || name == default_acl_name;
  const bool exists = find_xattr(inode, name) != nullptr;
  if (exists && request.must_not_exist()) return fail(EEXIST);
  if (!exists && !is_acl && (request.must_exist() || request.remove())) return fail(ENODATA);

  if (request.remove()) {
    erase_xattr(inode, name);
  } else if (name == access_acl_name) {
    WEFT_TRY(set_access_acl(inode, value));
    if (request.clear_setgid()) inode.set_mode(inode.mode() & ~S_ISGID);
  } else {
    if (is_acl) WEFT_TRY(check_acl(value));
    put_xattr(inode, name, value);
  }
  if (xattr_bytes(inode) > max_xattr_bytes) return fail(ENOSPC);
  return {};
}

}  // namespace

Answer<pb::Outcome> set_attributes(Shard* shard, Caller caller, pb::SetAttributesRequest request) {
  const InodeId id{request.inode()};
  if (request.has_size()) WEFT_CO_TRY(co_await shard->cutter.finish(id, shard->deadline()));
  WEFT_CO_ASSIGN(pb::Outcome outcome,
                 co_await shard->leader.mutate(
                     caller, std::bind_front(plan_attributes, shard, caller.session, &request)));
  if (request.has_size()) WEFT_CO_TRY(co_await shard->cutter.finish(id, shard->deadline()));
  co_return outcome;
}

Answer<pb::Outcome> set_xattr(Shard* shard, Caller caller, pb::SetXattrRequest request) {
  if (request.xattr().name().empty() || request.xattr().name().size() > XATTR_NAME_MAX) {
    co_return fail(ERANGE);
  }
  co_return co_await shard->leader.update(caller, InodeId{request.inode()},
                                          [&request](pb::Inode& inode, Edit& edit) {
                                            *inode.mutable_ctime() = edit.time();
                                            return change_xattr(request, inode);
                                          });
}

}  // namespace weft::meta
