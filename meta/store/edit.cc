#include "meta/store/edit.h"

#include "common/layout/content.h"
#include "common/layout/layout.h"
#include "common/layout/partition.h"
#include "common/posix/time.h"
#include "meta/store/keys.h"
#include "meta/store/seal.h"

namespace weft::meta {
namespace {

// How far a busy partition is dated ahead. The last of that time goes unused, so that a client
// whose clock is a little fast still sees the mtime move after every change.
constexpr Duration busy_time = 2s;
constexpr Duration clock_margin = 100ms;

// What lets the object tier find the inode, if it has to.
std::optional<std::string> tier_key_of(const pb::Inode& inode) {
  if (inode.has_object()) return make_key(key::object_tag, key_hash(inode.object()), inode.id());
  if (inode.attachment().has_policy()) return make_key(key::policy_tag, inode.id());
  return std::nullopt;
}

}  // namespace

Edit::Edit(Store& store) : store_(&store), time_(file_time_now()) {}

Result<pb::Inode*> Edit::inode(InodeId id) {
  if (const auto found = inodes_.find(id); found != inodes_.end()) return &found->second;
  WEFT_ASSIGN(pb::Inode inode, store_->inode(id));
  leases.insert(LeaseKey::covering(inode));
  inode.set_version(inode.version() + 1);
  charge(inode, -1);  // The commit charges it again, as it is then.
  if (auto index = tier_key_of(inode)) batch.erase(*std::move(index));  // Likewise.
  return &inodes_.emplace(id, std::move(inode)).first->second;
}

void Edit::charge(const pb::Inode& inode, int sign) {
  for (const AccountId account : accounts_of(inode)) {
    Growth::Charge& sum = growth_.charges[account];
    // Unsigned, since a damaged inode may have any size.
    sum.bytes = static_cast<int64_t>(sum.bytes + (sign * charged_bytes(inode)));
    sum.files += sign;
  }
}

Result<pb::Partition*> Edit::load_partition(InodeId directory) {
  if (const auto found = partitions_.find(directory); found != partitions_.end()) {
    return &found->second;
  }
  WEFT_ASSIGN(pb::Partition partition, store_->partition(directory));
  return &partitions_.emplace(directory, std::move(partition)).first->second;
}

Result<pb::Partition*> Edit::partition(InodeId directory) {
  leases.insert(LeaseKey::attributes(directory));
  return load_partition(directory);
}

Result<uint32_t> Edit::project_of(InodeId directory) {
  WEFT_ASSIGN(const pb::Partition* partition, load_partition(directory));
  return partition->project();
}

Status Edit::count_entry(const pb::Entry& old, const pb::Entry& entry) {
  const InodeId directory{entry.directory()};
  WEFT_ASSIGN(pb::Partition * partition, load_partition(directory));
  const uint64_t hash = name_hash(entry.name());
  if (hash < partition->first_hash() || hash > partition->last_hash()) return fail(EREMCHG);
  if (is_immutable(*partition)) breaks_seal = true;

  const int subdirectories = int{S_ISDIR(entry.type())} - int{S_ISDIR(old.type())};
  partition->set_entries(partition->entries() + int{entry.inode() != 0} - int{old.inode() != 0});
  partition->set_subdirectories(partition->subdirectories() + subdirectories);
  const bool dated_ahead =
      partition->busy() && is_before(file_time_now(clock_margin), partition->changed());
  if (at_once && dated_ahead && subdirectories == 0) return {};  // No cached attribute changes.
  leases.insert(LeaseKey::attributes(directory));
  partition->set_busy(is_busy && is_busy(directory));
  *partition->mutable_changed() = partition->busy() ? file_time_now(busy_time) : time_;
  return {};
}

void Edit::add_inode(pb::Inode inode) {
  const InodeId id{inode.id()};
  ++growth_.inodes;
  if (S_ISDIR(inode.mode())) ++growth_.directories;
  inodes_.emplace(id, std::move(inode));
}

void Edit::erase_inode(const pb::Inode& inode) {
  --growth_.inodes;
  if (S_ISDIR(inode.mode())) --growth_.directories;
  charge(inode, -1);
  batch.erase(key::inode(InodeId{inode.id()}));
  if (auto index = tier_key_of(inode)) batch.erase(*std::move(index));
}

void Edit::add_partition(pb::Partition partition) {
  const InodeId directory{partition.directory()};
  if (partition.labelling()) mark_for_labelling(directory);
  partitions_.emplace(directory, std::move(partition));
}

void Edit::erase_partition(InodeId directory) {
  leases.insert({LeaseKey::names(directory), LeaseKey::attributes(directory)});
  partitions_.erase(directory);
  batch.erase(key::partition(directory));
}

void Edit::replace_entry(const pb::Entry& old, pb::Entry entry) {
  const InodeId directory{entry.directory()};
  leases.insert(LeaseKey::names(directory));
  if (S_ISDIR(old.type())) leases.insert(LeaseKey::place(InodeId{old.inode()}));
  growth_.entries += int{entry.inode() != 0} - int{old.inode() != 0};

  if (entry.inode() == 0) {
    batch.erase(key::entry(directory, entry.name()));
  } else {
    pb::Entry value;  // The key has the rest.
    value.set_inode(entry.inode());
    value.set_type(entry.type());
    batch.put(key::entry(directory, entry.name()), value.SerializeAsString());
  }
  entries_.push_back(std::move(entry));
}

void Edit::add_to_totals(Growth growth) {
  growth_.entries += growth.entries;
  growth_.inodes += growth.inodes;
  growth_.directories += growth.directories;
}

void Edit::mark_for_labelling(InodeId directory) {
  batch.put(make_key(key::labelling_tag, directory), "");
  marked_for_labelling = true;
}

void Edit::retire_data(const pb::Inode& inode) {
  pb::Garbage garbage;
  for (const GroupId group : groups_of(inode.layout())) garbage.add_groups(raw(group));
  batch.put(make_key(key::garbage_tag, inode.data_id()), garbage.SerializeAsString());
  made_garbage = true;
}

Status Edit::commit() {
  for (const auto& [id, inode] : inodes_) {
    batch.put(key::inode(id), inode.SerializeAsString());
    charge(inode, +1);
    if (auto index = tier_key_of(inode)) batch.put(*std::move(index), "");
  }
  for (const auto& [id, partition] : partitions_) {
    batch.put(key::partition(id), partition.SerializeAsString());
  }
  return store_->append(std::move(batch), growth_);
}

void Edit::describe(pb::Facts& facts) {
  for (auto& [id, inode] : inodes_) *facts.add_inodes() = std::move(inode);
  for (auto& [id, partition] : partitions_) *facts.add_partitions() = std::move(partition);
  for (pb::Entry& entry : entries_) *facts.add_entries() = std::move(entry);
}

}  // namespace weft::meta
