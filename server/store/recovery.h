#pragma once

#include "common/disk/disk.h"
#include "server/store/chunk_index.h"
#include "server/store/records.pb.h"

// The steps by which a target starts, after any kind of ending. A crash within them is harmless.
namespace weft {

// Attaches the disk if it goes with the index. Gives the target's record, which is empty when new.
Task<Result<pb::TargetRecord>> attach_disk(Disk& disk, KvStore& store);

// Counts of journal entries.
struct Survivors {
  uint64_t kept = 0;
  uint64_t undone = 0;
};

// An entry can reach the drive before its blocks do. This finds the first whose blocks are not as
// they were written, and undoes it and all after it, so that what remains is a prefix of history.
Task<Result<Survivors>> undo_damage(Disk& disk, KvStore& store, ChunkIndex& index,
                                    const pb::TargetRecord& target);

}  // namespace weft
