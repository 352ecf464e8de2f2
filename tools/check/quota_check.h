#pragma once

#include <map>
#include <set>

#include "common/layout/account.h"
#include "tools/check/finding.h"

namespace weft::check {

// Checks each shard's shares against its inodes, and that projects have been handed down. It must
// be given all inodes, in order of id, then the other records, and the entries last.
class QuotaCheck {
 public:
  explicit QuotaCheck(Findings& findings) : findings_(findings) {}

  void add_inode(const pb::Inode& inode);
  void add_damaged_inode(InodeId id);
  void add_share(ShardId shard, AccountId account, std::string_view value);
  void add_partition(ShardId shard, InodeId directory, const pb::Partition& partition);
  void add_entry(ShardId shard, InodeId directory, std::string_view value);

  void finish();

 private:
  struct Share {
    pb::Amount stored;
    pb::Amount counted;
    bool damaged = false;
  };

  std::map<std::pair<ShardId, AccountId>, Share> shares_;
  std::set<ShardId> uncountable_;  // They have a damaged inode.
  std::vector<InodeId> unlabelled_;
  std::map<InodeId, uint32_t> projects_;  // Of the directories that have one.
  std::set<std::pair<InodeId, ShardId>> labelled_partitions_;
  std::set<InodeId> mislabelled_;
  Findings& findings_;
};

}  // namespace weft::check
