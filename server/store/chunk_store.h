#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/kv/identity.h"
#include "server/store/fences.h"
#include "server/store/journal.h"
#include "server/store/range_locks.h"
#include "server/store/watched_store.h"

namespace weft {

// One target's chunks, on its disk and in its index. Offsets are offsets in the file, and callers
// have checked them against storage.proto. Destroy the reactor's tasks before it.
class ChunkStore : Pinned {
 public:
  static constexpr uint32_t format_version = 1;
  static constexpr Duration tombstone_life = 24h;

  struct Options {
    std::string name;  // For messages: which target, and where.
    StoreIdentity identity;
    uint64_t reserve_bytes = 0;
    size_t cache_bytes = 0;
  };

  // Data, as a request knows it.
  struct Ref {
    DataKey data;
    uint64_t truncate_generation = 0;
  };

  // Who asks for a change. `request` is the same for a resend, and differs for any other request.
  struct Origin {
    SessionId session{};
    uint64_t request = 0;
  };

  struct Write {
    Ref ref;
    Origin origin;
    uint64_t offset = 0;
    uint64_t length = 0;
    std::vector<Range> more{};  // Further up in the same chunk. All take effect together.
    // Aligned memory for the blocks that each range touches, one range after the other, with its
    // bytes in their place. The store fills in the rest.
    std::span<char> memory;
    std::vector<uint64_t> checksums;
  };

  // Whole blocks of a chunk in memory, on their way to a drive or to another target.
  struct Image {
    struct Run {
      Blocks blocks;
      uint32_t place = 0;  // In the memory, in blocks.
    };

    ChunkKey key;
    std::vector<Run> runs;            // In order.
    std::vector<uint64_t> checksums;  // As stored, for each block of each run.
    uint64_t digest = 0;  // Of the checksums of those bytes as they are, corrupt or not.
    uint64_t truncate_generation = 0;
    std::optional<uint64_t> request = std::nullopt;  // Of a write.
    // Only for the whole chunk. Its other blocks are then holes, and otherwise stay as they are.
    std::optional<std::vector<Receipt>> receipts = std::nullopt;
    std::span<char> memory;  // Aligned, and up to the end of the last run.

    [[nodiscard]] size_t size() const {
      return runs.empty() ? 0 : (runs.back().place + runs.back().blocks.count()) * block_size;
    }

    // Sets the digest. Gives the blocks that do not match their checksums, with those.
    std::map<uint32_t, uint64_t> verify();
  };

  struct Written {
    Mark mark;
    int64_t added_bytes = 0;
    bool repeated = false;  // It was a resend, and changed nothing.
    Image stored{};         // By a write, in that write's memory.
  };

  struct Allocated {
    std::vector<Range> ranges;  // In bytes. Each ends at a hole.
    bool more = false;
  };

  // Recovers the target. It leaves no task running, so the store may be dropped until start().
  static Task<Result<std::unique_ptr<ChunkStore>>> open(Disk* disk, KvStore* store,
                                                        Options options);
  void start();
  Task<Status> stop();

  void expect_reuse(std::span<char> memory) { disk_.expect_reuse(memory); }

  // Whole blocks into aligned memory. Gives their stored checksums, unverified.
  Task<Result<std::vector<uint64_t>>> read(Ref ref, uint64_t offset, std::span<char> into);
  Task<Result<Allocated>> map(Ref ref, uint64_t offset);

  // These two survive a crash of the process when they end, and a power cut after sync().
  Task<Result<Written>> write(Write request);
  Task<Result<Written>> punch(Ref ref, Origin origin, uint64_t offset, uint64_t length);

  // EIO unless every change up to each mark is now durable.
  Task<Status> sync(std::vector<Mark> marks = {});

  // These three are durable when they end. A cut gives the bytes that the data still takes. A
  // removal that is no longer wanted stops with EREMCHG, and a repeat frees what it has left.
  Task<Result<uint64_t>> cut(Ref ref, uint64_t size);
  Task<Status> remove(std::vector<DataKey> keys, std::function<bool()> wanted = {});
  Task<Status> fence(std::vector<SessionId> sessions);

  // For keeping copies equal, in chunk_copying.cc. The caller keeps other changes to the chunk
  // away. Each block is at its own place in the memory, and those that the drive cannot read are
  // zeros.
  Task<Result<Image>> take_image(ChunkKey key, std::span<char> memory);
  Task<Result<Mark>> put_image(Image image);
  Task<Result<std::string>> read_block(DataKey data, uint64_t offset);
  Status put_cuts(DataKey data, CutHistory cuts);
  // Leaves no trace of the data, not even a tombstone.
  Task<Status> forget(DataKey data);
  [[nodiscard]] ChunkIndex& index() { return index_; }

  [[nodiscard]] const Journal& journal() const { return journal_; }
  [[nodiscard]] const Fences& fences() const { return fences_; }
  [[nodiscard]] uint64_t used_bytes() const { return index_.used().total() * block_size; }
  [[nodiscard]] uint64_t free_bytes() const { return allocator_.free_bytes(); }
  [[nodiscard]] const Status& health() const {
    return journal_.health() ? store_.health() : journal_.health();
  }

 private:
  // So many chunks are handled between turns of the reactor.
  static constexpr size_t chunks_per_turn = 64;

  using BlockKey = std::pair<DataKey, uint64_t>;
  struct Block {
    std::string bytes;

    [[nodiscard]] size_t memory_bytes() const { return bytes.size(); }
  };

  ChunkStore(Disk& disk, KvStore& store, Options options);

  static ChunkKey chunk_at(DataKey data, uint64_t offset) {
    return {.data = data, .index = offset / chunk_size};
  }

  // chunk_store.cc
  Task<Status> recover();
  Result<const DataState*> live_data(DataKey data, SessionId writer = {});
  [[nodiscard]] Failure corrupt_block(DataKey data, uint64_t offset) const;

  // chunk_reading.cc
  Result<const DataState*> readable_data(Ref ref);
  Task<Result<std::vector<uint64_t>>> read_blocks(DataKey data, uint64_t offset,
                                                  std::span<char> into);

  // chunk_writing.cc
  Result<std::optional<int64_t>> find_receipt(ChunkKey key, Origin origin);
  Task<Status> add_range(Image* image, Range range, uint32_t place,
                         std::span<const uint64_t> checksums);
  Task<Result<std::string>> present_block(DataKey data, uint64_t offset);
  uint64_t complete_block(DataKey data, uint64_t offset, std::span<char> block, Range range,
                          std::string_view rest);
  Task<Result<int64_t>> store_image(const Image& image, Allocator::Need need, SessionId writer);
  Task<Status> place(ChunkEdit* edit, const Image& image, Allocator::Need need);
  Task<Result<std::vector<Range>>> allocate(uint64_t blocks, Allocator::Need need);
  Result<int64_t> commit(const ChunkEdit& edit, SessionId writer);
  void abandon(const ChunkEdit& edit);
  [[nodiscard]] Written written(int64_t added_blocks) const;

  // chunk_removal.cc
  struct Zeroing;
  Task<Result<int64_t>> zero_chunks(Zeroing zeroing, uint64_t first_chunk);
  Task<Result<int64_t>> zero_in_chunk(Zeroing zeroing, uint64_t index, int64_t added_elsewhere);
  Task<Status> zero_in_block(Zeroing zeroing, uint64_t block_offset, ChunkEdit* edit,
                             std::vector<uint64_t>* checksums);
  Task<Status> erase_chunks(DataKey data, std::function<bool()> wanted = {});
  Task<Status> settle_removal();
  Task<Result<bool>> prune_oldest_tombstones();
  Task<> keep_pruning();

  Disk& disk_;
  WatchedStore store_;
  Options options_;
  ChunkIndex index_;
  Allocator allocator_;
  Journal journal_;
  Fences fences_;
  RangeLocks locks_;

  // Blocks that a write has filled in part, which the write next to it will want. One counts only
  // while it has the checksum that the index gives.
  RecordCache<BlockKey, Block> partial_blocks_;
};

}  // namespace weft
