#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "common/disk/disk.h"
#include "common/runtime/sync.h"
#include "server/store/allocator.h"
#include "server/store/chunk_index.h"

namespace weft {

// A place in a target's history of changes. Each start of the target is a new incarnation.
struct Mark {
  uint64_t incarnation = 0;
  uint64_t sequence = 0;
};

// One change to one chunk. The blocks that it names are on the disk already.
struct ChunkEdit {
  ChunkKey key;
  std::vector<Blocks> blocks{Blocks()};  // In order.
  BlockMap written;                      // What those blocks become; where it has none, holes.
  uint64_t digest = 0;                   // Of the checksums of the bytes that were written.
  uint64_t truncate_generation = 0;
  std::optional<uint64_t> request = std::nullopt;  // Whom to keep a receipt for,
  int64_t added_elsewhere = 0;                     // and what else to count in it.
  // Another target's, for a copy of its whole chunk. They and the generation then replace ours.
  std::optional<std::vector<Receipt>> receipts = std::nullopt;
  bool erase = false;  // The chunk's record goes too.
};

// Orders the changes to chunks and makes them durable. Until a change is, the index holds an entry
// with which recovery can undo it, and the space that it replaced is not reused.
class Journal : Pinned {
 public:
  // While this lives, no block that the index names at its birth is reused.
  class Reading : public Link {
   public:
    explicit Reading(Journal& journal) : journal_(journal), since_(journal.last_) {
      journal.readings_.push_back(*this);
    }
    ~Reading() { journal_.reading_ended_.wake_all(); }

   private:
    friend class Journal;

    Journal& journal_;
    uint64_t since_;
  };

  Journal(std::string name, Disk& disk, KvStore& store, ChunkIndex& index, Allocator& allocator);

  // Undoes what a power cut has damaged, makes the rest durable, and begins a new incarnation.
  Task<Status> recover();

  // Waits while there is more unsynced than recovery should have to verify.
  Task<Status> make_room();

  // Gives the change in the number of allocated blocks, with the edit's `added_elsewhere`.
  Result<int64_t> commit(const ChunkEdit& edit);

  // Makes all that is in the index durable, and frees the space that it no longer needs.
  Task<Status> sync();

  // Whether every change up to the mark is still there.
  Result<bool> survived(Mark mark);

  // The last change that survived of each of the last few incarnations that made any.
  [[nodiscard]] const std::deque<Mark>& endings() const { return endings_; }

  [[nodiscard]] Mark mark() const { return {.incarnation = incarnation_, .sequence = last_}; }
  [[nodiscard]] bool sync_would_free_space() const { return replaced_blocks_ > 0; }

  // Fails for good once the disk has failed to sync.
  [[nodiscard]] const Status& health() const { return health_; }

 private:
  struct Unsynced {
    uint64_t written_blocks = 0;
    std::vector<Extent> replaced;
  };

  [[nodiscard]] bool holds(uint64_t changes, uint64_t blocks) const;
  void put_target(Batch& batch, uint64_t synced_sequence) const;
  Task<Status> sync_disk();
  Task<Status> sync_once();
  Task<> sync_in_background();

  std::string name_;
  Disk& disk_;
  KvStore& store_;
  ChunkIndex& index_;
  Allocator& allocator_;
  Status health_;

  std::deque<Mark> endings_;
  uint64_t incarnation_ = 0;
  uint64_t last_ = 0;              // The sequence of the latest change.
  uint64_t trimmed_ = 0;           // Up to here the data is durable, and the entries are erased.
  std::deque<Unsynced> unsynced_;  // The latest changes, until their erasure is durable too.
  uint64_t written_blocks_ = 0;    // Two sums over them.
  uint64_t replaced_blocks_ = 0;

  uint64_t syncs_begun_ = 0;
  uint64_t last_good_sync_ = 0;
  bool syncing_ = false;
  bool sync_scheduled_ = false;
  WaitQueue sync_ended_;
  WaitQueue batch_filled_;

  Link readings_;  // Oldest first.
  WaitQueue reading_ended_;
};

}  // namespace weft
