#pragma once

#include <set>

#include "meta/transaction/leader.h"

namespace weft::meta {

// Spreads a directory that has outgrown one shard over all of them, in one transaction. That
// happens while it is still small, so few entries ever move, and their inodes stay where they are.
class Splitter : Pinned {
 public:
  explicit Splitter(Shard& shard) : shard_(shard) {}

  void consider(const pb::Partition& partition);

 private:
  Task<> split_in_background(InodeId directory);
  Task<Status> split(InodeId directory);

  Shard& shard_;
  std::set<InodeId> running_;
};

}  // namespace weft::meta
