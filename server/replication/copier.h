#pragma once

#include <set>

#include "common/fabric/buffer_pool.h"
#include "common/layout/marks.h"
#include "server/replication/roster.h"

namespace weft {

// How a primary makes a follower's chunks equal to its own. Healing, repairs, cuts and punches all
// come down to this. Whoever changes or copies a chunk of a group with followers holds its lock.
class Copier : Pinned {
 public:
  using Turn = Roster::Turn;

  struct Chunks {
    uint64_t first = 0;
    uint64_t end = max_file_size / chunk_size;

    static Chunks touched(uint64_t offset, uint64_t length);
  };

  class Lock : public RangeLocks::Lock {
   public:
    Lock(Copier& copier, DataKey data, Chunks chunks)
        : RangeLocks::Lock(copier.locks_, data, chunks.first * chunk_size,
                           chunks.end * chunk_size) {}
  };

  // A chunk as the primary has it, once it has mended what it could from its followers.
  struct Loaded {
    ChunkStore::Image image;
    BufferRef buffer;
    std::map<uint32_t, uint64_t> was_corrupt;
    std::map<uint32_t, uint64_t> is_corrupt;
  };

  explicit Copier(Roster& roster);

  // ESTALE says that the data was deleted.
  Task<Result<Loaded>> load(const Turn& turn, ChunkKey key);

  // The image's memory lies in the buffer, if there is one. Adds the follower's mark.
  Task<Status> send(const Turn& turn, TargetId follower, const ChunkStore::Image& image,
                    const Buffer* buffer, Marks& marks);

  // Gives the bytes that it moved.
  Task<Result<uint64_t>> copy(const Turn& turn, TargetId follower, ChunkKey key, Marks& marks);
  Task<Status> copy_cuts(const Turn& turn, TargetId follower, DataKey data);

  // The next few chunks that differ. It moves the start of `left` past all that it has compared.
  Task<Result<std::vector<uint64_t>>> compare(const Turn& turn, TargetId follower, DataKey data,
                                              Chunks& left, Marks& marks);

  // Copies those that differ, to every follower.
  Task<Status> equalize(const Turn& turn, DataKey data, Chunks chunks, Marks& marks);

  // ENOSPC while a follower has no room.
  Task<Status> check_room(const Turn& turn);

 private:
  Task<Status> fetch(const Turn& turn, Loaded& loaded, uint32_t block, uint64_t wanted);
  void note(TargetId follower, const pb::FollowerReply& reply);

  Roster& roster_;
  RangeLocks locks_;
  BufferPool buffers_;
  std::set<TargetId> full_;
};

}  // namespace weft
