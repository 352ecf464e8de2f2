#include "meta/transaction/change.h"

#include "meta/store/inode_check.h"
#include "meta/store/keys.h"
#include "meta/store/seal.h"

namespace weft::meta {
namespace {

Status apply_step(const pb::Change::SetEntry& step, Edit& edit) {
  const pb::Entry& entry = step.entry();
  const InodeId directory{entry.directory()};
  WEFT_TRY(check_name(entry.name()));
  WEFT_ASSIGN(const pb::Entry old, edit.store().entry(directory, entry.name()));
  WEFT_TRY(edit.count_entry(old, entry));  // First, because it finds a name that is not ours.
  if (old.inode() != step.expected()) return fail(step.exclusive() ? EEXIST : EAGAIN);
  WEFT_ASSIGN(const uint32_t project, edit.project_of(directory));
  if (entry.has_project() && entry.project() != project) {
    return fail(step.exclusive() ? EXDEV : EAGAIN);
  }
  edit.replace_entry(old, entry);
  return {};
}

Status apply_step(const pb::Change::Relink& step, Edit& edit) {
  const InodeId id{step.inode()};
  const auto found = edit.inode(id);
  if (!found && !found.failed_with(ESTALE)) return fail(found.error());
  if (!found || (*found)->links() == 0) return fail(step.delta() > 0 ? ENOENT : EAGAIN);

  pb::Inode& inode = **found;
  const bool is_directory = S_ISDIR(inode.mode());
  if (step.delta() > 0 && is_directory) return fail(EPERM);
  if (step.delta() > 0 && inode.links() >= max_links) return fail(EMLINK);
  if (step.partitions() != 0 &&
      std::cmp_not_equal(step.partitions(), inode.partitions().ranges_size())) {
    return fail(EAGAIN);
  }

  if (is_immutable(inode)) edit.breaks_seal = true;
  inode.set_links(inode.links() + step.delta());
  inode.set_parent(inode.links() == 1 ? step.moved_to() : 0);
  *inode.mutable_ctime() = edit.time();
  edit.relinked.push_back(id);
  if (inode.links() == 0) {
    edit.batch.put(make_key(key::orphan_tag, id), "");
    edit.orphaned.push_back(id);
  }
  return {};
}

Status apply_step(const pb::Change::ExpectParent& step, Edit& edit) {
  const auto inode = edit.store().inode(InodeId{step.directory()});
  if (!inode && !inode.failed_with(ESTALE)) return fail(inode.error());
  if (!inode || inode->parent() != step.parent()) return fail(EAGAIN);
  return {};
}

Status apply_step(const pb::Change::Label& step, Edit& edit) {
  const InodeId id{step.inode()};
  const auto found = edit.store().inode(id);
  if (!found && !found.failed_with(ESTALE)) return fail(found.error());
  const bool named = found && found->links() > 0;
  // A directory's partitions are labelled with it, so it must be as it was planned.
  if (step.partitions() != 0 &&
      (!named || (found->project() != 0 && found->project() != step.project()) ||
       std::cmp_not_equal(step.partitions(), found->partitions().ranges_size()))) {
    return fail(EAGAIN);
  }
  if (!named || found->project() != 0) return {};
  WEFT_ASSIGN(pb::Inode * inode, edit.inode(id));
  inode->set_project(step.project());
  return {};
}

Status apply_step(const pb::Change::LabelPartition& step, Edit& edit) {
  const InodeId directory{step.directory()};
  const auto partition = edit.partition(directory);
  if (!partition) return partition.failed_with(ENOENT) ? fail(EAGAIN) : fail(partition.error());
  (*partition)->set_project(step.project());
  (*partition)->set_labelling(step.project() != 0 && (*partition)->entries() > 0);
  if ((*partition)->labelling()) edit.mark_for_labelling(directory);
  return {};
}

Status apply_step(const pb::Change::SealPartition& step, Edit& edit) {
  const InodeId directory{step.directory()};
  const auto partition = edit.partition(directory);
  if (!partition) return partition.failed_with(ENOENT) ? fail(EAGAIN) : fail(partition.error());
  (*partition)->set_sealed(step.sealed());
  if (step.has_immutable_until()) *(*partition)->mutable_immutable_until() = step.immutable_until();
  // A client may have yet to hear of its own last change, and must not lend what it knew before.
  edit.leases.insert(LeaseKey::names(directory));
  return {};
}

// The data id is minted only now, with the batch. A file is born on its leader's shard.
Status add_inode(pb::Inode inode, Edit& edit) {
  if (S_ISREG(inode.mode())) {
    WEFT_ASSIGN(const uint64_t data_id, edit.store().mint(edit.store().shard()));
    inode.set_data_id(data_id);
  }
  edit.add_inode(std::move(inode));
  return {};
}

Status check_entry(const pb::Entry& expected, Edit& edit) {
  WEFT_ASSIGN(const pb::Entry entry,
              edit.store().entry(InodeId{expected.directory()}, expected.name()));
  if (entry.inode() != expected.inode()) return fail(EAGAIN);
  return {};
}

Status drop_partition(InodeId directory, Edit& edit) {
  const auto partition = edit.partition(directory);
  if (!partition) return partition.failed_with(ENOENT) ? fail(EAGAIN) : fail(partition.error());
  if ((*partition)->entries() > 0) return fail(ENOTEMPTY);
  edit.erase_partition(directory);
  return {};
}

}  // namespace

void add_claims(const pb::Change& change, Claims& claims) {
  const auto claim_partition = [&claims](uint64_t directory, Claim claim) {
    claims.add(key::partition(InodeId{directory}), claim);
  };
  switch (change.step_case()) {
    case pb::Change::kSetEntry: {
      const pb::Entry& entry = change.set_entry().entry();
      claim_partition(entry.directory(), Claim::shared);
      return claims.add(key::entry(InodeId{entry.directory()}, entry.name()), Claim::exclusive);
    }
    case pb::Change::kExpectEntry: {
      const pb::Entry& entry = change.expect_entry();
      claim_partition(entry.directory(), Claim::shared);
      return claims.add(key::entry(InodeId{entry.directory()}, entry.name()), Claim::shared);
    }
    case pb::Change::kAddInode:
      return claims.add(key::inode(InodeId{change.add_inode().id()}), Claim::exclusive);
    case pb::Change::kRelink:
      return claims.add(key::inode(InodeId{change.relink().inode()}), Claim::exclusive);
    case pb::Change::kExpectParent:
      return claims.add(key::inode(InodeId{change.expect_parent().directory()}), Claim::shared);
    case pb::Change::kAddPartition:
      return claim_partition(change.add_partition().directory(), Claim::exclusive);
    case pb::Change::kDropPartition:
      return claim_partition(change.drop_partition(), Claim::exclusive);
    case pb::Change::kAdopt:
      return claim_partition(change.adopt().directory(), Claim::exclusive);
    case pb::Change::kClearChanged:
      return claim_partition(change.clear_changed(), Claim::shared);
    case pb::Change::kLabel:
      return claims.add(key::inode(InodeId{change.label().inode()}), Claim::exclusive);
    case pb::Change::kLabelPartition:
      return claim_partition(change.label_partition().directory(), Claim::exclusive);
    case pb::Change::kSealPartition:
      return claim_partition(change.seal_partition().directory(), Claim::exclusive);
    case pb::Change::kRecallPlace:
    case pb::Change::STEP_NOT_SET:
      return;
  }
}

Status apply(const pb::Change& change, Edit& edit) {
  switch (change.step_case()) {
    case pb::Change::kSetEntry:
      return apply_step(change.set_entry(), edit);
    case pb::Change::kExpectEntry:
      return check_entry(change.expect_entry(), edit);
    case pb::Change::kAddInode:
      WEFT_TRY(check_inode(change.add_inode()));
      return add_inode(change.add_inode(), edit);
    case pb::Change::kRelink:
      return apply_step(change.relink(), edit);
    case pb::Change::kExpectParent:
      return apply_step(change.expect_parent(), edit);
    case pb::Change::kAddPartition:
      edit.add_partition(change.add_partition());
      return {};
    case pb::Change::kDropPartition:
      return drop_partition(InodeId{change.drop_partition()}, edit);
    case pb::Change::kAdopt:
      for (const pb::Entry& entry : change.adopt().entries()) edit.replace_entry({}, entry);
      return {};
    case pb::Change::kClearChanged: {
      WEFT_ASSIGN(pb::Partition * partition, edit.partition(InodeId{change.clear_changed()}));
      partition->clear_changed();
      partition->clear_busy();
      return {};
    }
    case pb::Change::kLabel:
      return apply_step(change.label(), edit);
    case pb::Change::kLabelPartition:
      return apply_step(change.label_partition(), edit);
    case pb::Change::kSealPartition:
      return apply_step(change.seal_partition(), edit);
    case pb::Change::kRecallPlace:
      edit.leases.insert(LeaseKey::place(InodeId{change.recall_place()}));
      return {};
    case pb::Change::STEP_NOT_SET:
      break;
  }
  return fail(EPROTO, "a transaction has a step that this shard does not know");
}

pb::Change set_entry(const pb::Entry& old, uint64_t inode, uint32_t type) {
  pb::Change change;
  auto& step = *change.mutable_set_entry();
  step.set_expected(old.inode());
  *step.mutable_entry() = old;
  step.mutable_entry()->set_inode(inode);
  step.mutable_entry()->set_type(type);
  return change;
}

pb::Change add_entry(InodeId directory, const std::string& name, InodeId inode, uint32_t type) {
  pb::Entry absent;
  absent.set_directory(raw(directory));
  absent.set_name(name);
  pb::Change change = set_entry(absent, raw(inode), type);
  change.mutable_set_entry()->set_exclusive(true);
  return change;
}

pb::Change add_entry(InodeId directory, const std::string& name, const pb::Inode& inode) {
  pb::Change change = add_entry(directory, name, InodeId{inode.id()}, inode.mode() & S_IFMT);
  change.mutable_set_entry()->mutable_entry()->set_project(inode.project());
  return change;
}

pb::Change expect_entry(const pb::Entry& entry) {
  pb::Change change;
  *change.mutable_expect_entry() = entry;
  return change;
}

pb::Change relink(uint64_t inode, int delta, uint64_t moved_to) {
  pb::Change change;
  auto& step = *change.mutable_relink();
  step.set_inode(inode);
  step.set_delta(delta);
  step.set_moved_to(moved_to);
  return change;
}

}  // namespace weft::meta
