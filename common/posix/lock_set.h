#pragma once

#include <vector>

#include "common/proto/meta.pb.h"

namespace weft {

// Whether the two may not both be held.
bool conflict(const pb::FileLock& a, const pb::FileLock& b);

// The locks on one file. A shard keeps everyone's, and a client its own, to reclaim them.
class LockSet {
 public:
  [[nodiscard]] const pb::FileLock* find_conflict(const pb::FileLock& wanted) const;

  // Replaces what the owner has in the range, splitting and merging as POSIX does. NONE unlocks.
  void set(pb::FileLock lock);

  void drop_session(uint64_t session);

  // Whether setting the lock would give up bytes that its owner has exclusively.
  [[nodiscard]] bool is_weakened_by(const pb::FileLock& lock) const;

  [[nodiscard]] bool has_owner(bool whole_file, uint64_t owner) const;
  [[nodiscard]] const std::vector<pb::FileLock>& locks() const { return locks_; }
  [[nodiscard]] bool empty() const { return locks_.empty(); }

 private:
  std::vector<pb::FileLock> locks_;
};

}  // namespace weft
