#pragma once

#include <set>

#include "common/runtime/sync.h"
#include "meta/store/edit.h"

namespace weft::meta {

struct Shard;

// Carries a truncate out on the targets, after it is synced here. Until that is done nobody may
// write the file or make it longer, or the cut bytes could be seen again.
class Cutter : Pinned {
 public:
  explicit Cutter(Shard& shard) : shard_(shard) {}

  Status recover();
  void start();

  // Records, with the edit that shortens the file, that it must be cut.
  static void plan(pb::Inode& inode, Edit& edit);

  // Starts the file's cut if one is recorded, and waits until there is none.
  Task<Status> finish(InodeId inode, Instant deadline);

 private:
  Task<> keep_trying(InodeId inode);
  Task<Status> cut(InodeId id);

  Shard& shard_;
  std::set<InodeId> running_;
  WaitQueue finished_;
};

}  // namespace weft::meta
