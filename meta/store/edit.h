#pragma once

#include <map>
#include <set>
#include <vector>

#include "common/proto/lease_key.h"
#include "meta/store/store.h"

namespace weft::meta {

// One batch in the making. It notes what it touches, so that the right leases are recalled before
// it is committed and the requester is told afterwards. It must not be kept across a suspension.
class Edit {
 public:
  explicit Edit(Store& store);

  [[nodiscard]] Store& store() const { return *store_; }
  [[nodiscard]] const pb::Time& time() const { return time_; }

  // The records, for changing in place. They fail as the store's do.
  Result<pb::Inode*> inode(InodeId id);
  Result<pb::Partition*> partition(InodeId directory);

  // The directory's, by its partition here.
  Result<uint32_t> project_of(InodeId directory);

  // Counts and dates the replacement of one entry by another, in their partition.
  Status count_entry(const pb::Entry& old, const pb::Entry& entry);

  void add_inode(pb::Inode inode);
  void erase_inode(const pb::Inode& inode);
  void add_partition(pb::Partition partition);
  void erase_partition(InodeId directory);

  // Replaces `old` with `entry`, which has the same name. Either may have inode 0. It leaves the
  // partition's record alone.
  void replace_entry(const pb::Entry& old, pb::Entry entry);

  // For records that are put or erased directly in the batch.
  void add_to_totals(Growth growth);

  // Hands the partition's names to the labeller.
  void mark_for_labelling(InodeId directory);

  // Hands the inode's data to the collector.
  void retire_data(const pb::Inode& inode);

  // Writes the batch to the log, with what it does to each account's share.
  Status commit();

  // Moves the new state of everything touched into the facts.
  void describe(pb::Facts& facts);

  // Which directories to mark as busy. Only an edit that is committed at once, with no suspension
  // after it is made, can rely on such a mark and do without the recall.
  std::function<bool(InodeId)> is_busy;
  bool at_once = false;

  Batch batch;  // For records that no lease covers.
  std::set<LeaseKey> leases;
  std::vector<InodeId> relinked;  // Those that gained, lost or changed a name.
  std::vector<InodeId> orphaned;
  bool made_garbage = false;
  bool marked_for_labelling = false;
  bool breaks_seal = false;  // It changes a sealed directory's names, or a sealed inode's.

 private:
  Result<pb::Partition*> load_partition(InodeId directory);
  void charge(const pb::Inode& inode, int sign);

  Store* store_;
  pb::Time time_;
  Growth growth_;
  std::map<InodeId, pb::Inode> inodes_;
  std::map<InodeId, pb::Partition> partitions_;
  std::vector<pb::Entry> entries_;
};

}  // namespace weft::meta
