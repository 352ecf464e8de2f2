#include "common/layout/content.h"

#include "common/layout/layout.h"
#include "common/posix/time.h"
#include "meta/ops/ops.h"
#include "meta/placement/policies.h"
#include "meta/store/seal.h"

namespace weft::meta {
namespace {

Status set_defaults(const pb::LayoutSpec& wish, pb::Inode& directory, Edit& edit) {
  pb::LayoutSpec& defaults = *directory.mutable_default_layout();
  if (!wish.has_placement() || !wish.extents().empty())
    *defaults.mutable_extents() = wish.extents();
  if (wish.has_placement()) amend(*defaults.mutable_placement(), wish.placement());
  if (wish.placement().has_split_entries()) {
    WEFT_ASSIGN(pb::Partition * partition, edit.partition(InodeId{directory.id()}));
    partition->set_split_entries(wish.placement().split_entries());
  }
  return {};
}

}  // namespace

Status check_hold(const Shard& shard, SessionId session, const pb::Inode& inode,
                  pb::Hold::Mode needed) {
  if (!S_ISREG(inode.mode())) return fail(S_ISDIR(inode.mode()) ? EISDIR : EINVAL);
  if (shard.holds.strongest(session, InodeId{inode.id()}) >= needed) return {};
  return fail(EIO, "the client no longer has the right to write inode {}", inode.id());
}

Status check_not_lost(const pb::Inode& inode) {
  if (!is_lost(inode)) return {};
  return fail(EIO, "the bytes of inode {} are lost; remove the file, or empty it", inode.id());
}

// A client has a released file fetched before it writes, and its hold keeps it from being released.
Status check_resident(const pb::Inode& inode) {
  if (is_released(inode)) return fail(EIO, "inode {} is in object storage", inode.id());
  return check_not_lost(inode);
}

// For a file with no bytes on the targets. If it can be placed nowhere, writes go on giving EIO.
void leave_lost_groups(Shard& shard, pb::Inode& inode) {
  const ClusterMap& map = shard.cluster.map();
  const auto lost = [&map](GroupId group) { return map.is_lost(group); };
  if (std::ranges::none_of(groups_of(inode.layout()), lost)) return;
  if (auto layout = place_anew(inode.layout(), map, shard.placer.next_file(0))) {
    *inode.mutable_layout() = *std::move(layout);
    inode.set_layout_generation(inode.layout_generation() + 1);
  }
}

// Under a new id, no byte of the old data can come back, and nobody waits for the targets.
Status replace_data(pb::Inode& inode, Edit& edit) {
  edit.retire_data(inode);
  WEFT_ASSIGN(const uint64_t data_id, edit.store().mint(edit.store().shard()));
  inode.set_data_id(data_id);
  inode.clear_unsynced();
  inode.set_allocated_bytes(0);
  if (inode.content() == pb::Inode::OBJECT) inode.set_content(pb::Inode::STRIPED);
  return {};
}

Status resize(Shard& shard, SessionId session, uint64_t size, pb::Inode& inode, Edit& edit) {
  WEFT_TRY(check_hold(shard, session, inode, pb::Hold::EXCLUSIVE_WRITE));
  if (size > max_file_size) return fail(EFBIG);
  if (size > 0) WEFT_TRY(check_resident(inode));
  if (size == 0 || (size < inode.size() && inode.content() == pb::Inode::INLINE)) {
    WEFT_TRY(replace_data(inode, edit));
    leave_lost_groups(shard, inode);
    if (size < inode.inline_data().size()) inode.mutable_inline_data()->resize(size);
  } else if (size < inode.size()) {
    Cutter::plan(inode, edit);
  }
  inode.set_size(size);
  note_data_change(inode);
  *inode.mutable_mtime() = edit.time();
  return {};
}

Answer<pb::Outcome> set_layout(Shard* shard, Caller caller, pb::SetLayoutRequest request) {
  const InodeId id{request.inode()};
  WEFT_CO_TRY(check_placement(request.layout().placement()));
  // Placed for a directory too, to refuse a default that no file could be given.
  WEFT_CO_ASSIGN(const pb::Layout layout, co_await choose_layout(shard, &request.layout()));
  const auto change = [&](pb::Inode& inode, Edit& edit) -> Status {
    WEFT_TRY(check_mutable(inode));
    *inode.mutable_ctime() = edit.time();
    if (S_ISDIR(inode.mode())) return set_defaults(request.layout(), inode, edit);
    WEFT_TRY(check_hold(*shard, caller.session, inode, pb::Hold::EXCLUSIVE_WRITE));
    if (inode.size() > 0) return fail(EEXIST, "the file already has data, so its layout is fixed");
    WEFT_TRY(replace_data(inode, edit));
    *inode.mutable_layout() = layout;
    inode.set_layout_generation(inode.layout_generation() + 1);
    note_data_change(inode);
    inode.set_content(request.layout().extents().empty() ? pb::Inode::INLINE : pb::Inode::STRIPED);
    return {};
  };
  co_return co_await shard->leader.update(caller, id, change);
}

}  // namespace weft::meta
