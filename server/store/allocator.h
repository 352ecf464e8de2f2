#pragma once

#include <vector>

#include "common/disk/disk.h"
#include "common/runtime/sync.h"
#include "server/store/range_set.h"

namespace weft {

// Hands out a disk's blocks. It takes space from the filesystem a little ahead of the writes, and
// gives back what they do not need. It stores nothing: what the index does not use is free.
class Allocator : Pinned {
 public:
  // What makes room, such as a cut, may use the space that is kept free on the filesystem. A copy
  // may use a quarter of that, since its primary has the bytes already.
  enum class Need : uint8_t { ordinary, copy, makes_room };

  Allocator(Disk& disk, uint64_t reserve_bytes) : disk_(disk), reserve_bytes_(reserve_bytes) {}

  // Starts no task; tidy_soon() gives back what an earlier process left.
  Status load(const RangeSet& used);

  // One range, unless the disk is nearly full. Fails with ENOSPC.
  Task<Result<std::vector<Range>>> allocate(uint64_t blocks, Need need);
  void free(Range range);

  // Gives free space back to the filesystem: now, or in the background.
  Task<> give_back(uint64_t keep_blocks = 0);
  void tidy_soon();

  // What writes may still take.
  [[nodiscard]] uint64_t free_bytes() const;

  // Whether others on the filesystem may be waiting for what we could give back.
  [[nodiscard]] bool filesystem_is_tight() const;

 private:
  [[nodiscard]] Result<uint64_t> room_blocks(Need need) const;
  [[nodiscard]] uint64_t step_blocks() const;
  std::vector<Range> take(uint64_t blocks);
  Task<Status> grow(uint64_t blocks, Need need);
  Task<> grow_ahead();
  Task<> punch_unwanted();
  Task<> tidy();

  Disk& disk_;
  uint64_t reserve_bytes_;

  // A block that is not in use is in one of these, except while it is being reserved.
  RangeSet free_;      // Reserved, and ready for writes.
  RangeSet unwanted_;  // To be punched.
  RangeSet holes_;

  uint64_t streak_blocks_ = 0;  // Allocated since the disk was last idle.
  Mutex growing_;
  Mutex punching_;
  bool growing_ahead_ = false;
  bool tidying_ = false;
  bool untidy_ = false;
};

}  // namespace weft
