#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/layout/geometry.h"
#include "common/runtime/result.h"
#include "server/store/range_set.h"

namespace weft {

namespace pb {
class BlockMapRecord;
class ChunkRecord;
}  // namespace pb

inline constexpr uint32_t blocks_per_chunk = chunk_size / block_size;

// Blocks of a chunk, counted from its start.
struct Blocks {
  uint32_t first = 0;
  uint32_t end = blocks_per_chunk;

  // Those that some bytes within one chunk touch. The offset is the file's.
  static Blocks touched(uint64_t offset, uint64_t length);

  [[nodiscard]] uint32_t count() const { return end - first; }
};

// Blocks that follow each other both in their chunk and on the disk.
struct Extent {
  uint32_t first = 0;
  uint32_t count = 0;
  uint64_t address = 0;  // In blocks.

  [[nodiscard]] uint32_t end() const { return first + count; }
  [[nodiscard]] Range on_disk() const { return {.start = address, .length = count}; }
};

// Where some of a chunk's blocks lie, and their checksums. The other blocks are holes.
class BlockMap {
 public:
  static Result<BlockMap> decode(const pb::BlockMapRecord& record);
  void encode(pb::BlockMapRecord& record) const;

  // The extent lies after all the others, and has a checksum for each block.
  void append(Extent extent, std::span<const uint64_t> checksums);

  [[nodiscard]] BlockMap slice(Blocks blocks) const { return slice({&blocks, 1}); }
  [[nodiscard]] BlockMap slice(std::span<const Blocks> runs) const;

  // This map, but with those blocks as the replacement has them. Runs are in order.
  [[nodiscard]] BlockMap with(std::span<const Blocks> runs, const BlockMap& replacement) const;

  [[nodiscard]] const std::vector<Extent>& extents() const { return extents_; }
  [[nodiscard]] const std::vector<uint64_t>& checksums() const { return checksums_; }
  [[nodiscard]] int64_t block_count() const { return std::ssize(checksums_); }

 private:
  void append_slice(const BlockMap& from, Blocks blocks);

  std::vector<Extent> extents_;
  std::vector<uint64_t> checksums_;
};

// Proof that a request took effect, and what its reply said.
struct Receipt {
  uint64_t request = 0;
  int64_t added_blocks = 0;
};

struct Chunk {
  // A resend is recognised until this many other requests have changed its chunk.
  static constexpr size_t max_receipts = 32;

  static Result<Chunk> decode(const pb::ChunkRecord& record);
  void encode(pb::ChunkRecord& record) const;

  [[nodiscard]] bool exists() const { return version > 0; }
  [[nodiscard]] std::optional<int64_t> added_by(uint64_t request) const;
  [[nodiscard]] size_t memory_bytes() const;

  // The same for equal chunks on any target, however they came to be, and 0 for an empty one.
  [[nodiscard]] uint64_t digest(uint64_t index) const;

  uint64_t version = 0;
  uint64_t truncate_generation = 0;  // The highest that it was written under.
  BlockMap blocks;
  std::vector<Receipt> receipts;  // Oldest first.
};

// One number that stands for a run of checksums.
uint64_t digest_of(std::span<const uint64_t> checksums);

}  // namespace weft
