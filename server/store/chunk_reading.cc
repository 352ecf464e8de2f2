// How a chunk store reads blocks, and tells which are there.

#include <algorithm>

#include "common/layout/checksum.h"
#include "server/store/chunk_store.h"

namespace weft {
namespace {

constexpr size_t max_mapped_ranges = 1024;

uint64_t hole_checksum() {
  static const uint64_t sum = checksum(std::string(block_size, '\0'));
  return sum;
}

}  // namespace

Result<const DataState*> ChunkStore::readable_data(Ref ref) {
  WEFT_ASSIGN(const DataState* state, live_data(ref.data));
  if (ref.truncate_generation < state->cuts.latest_generation()) {
    return fail(ESTALE, "data {:#x} was truncated", raw(ref.data.id));
  }
  return state;
}

Task<Result<std::vector<uint64_t>>> ChunkStore::read(Ref ref, uint64_t offset,
                                                     std::span<char> into) {
  WEFT_CO_TRY(readable_data(ref));
  co_return co_await read_blocks(ref.data, offset, into);
}

Task<Result<std::vector<uint64_t>>> ChunkStore::read_blocks(DataKey data, uint64_t offset,
                                                            std::span<char> into) {
  const ChunkKey key = chunk_at(data, offset);
  const Blocks blocks = Blocks::touched(offset, into.size());
  WEFT_CO_ASSIGN(const Chunk* chunk, index_.chunk(key));
  const BlockMap found = chunk->blocks.slice(blocks);
  if (into.size() == chunk_size) index_.uncache(key);

  const Journal::Reading reading(journal_);
  if (found.extents().size() == 1 && found.checksums().size() == blocks.end - blocks.first) {
    WEFT_CO_TRY(co_await disk_.read(found.extents().front().address * block_size, into));
    co_return found.checksums();
  }

  std::vector<uint64_t> checksums(blocks.end - blocks.first, hole_checksum());
  auto stored = found.checksums().begin();
  auto filled = into.begin();
  TaskGroup reads;
  for (const Extent& extent : found.extents()) {
    const uint32_t position = extent.first - blocks.first;
    const std::span<char> part = into.subspan(position * block_size, extent.count * block_size);
    std::fill(std::exchange(filled, part.end()), part.begin(), 0);
    stored = std::ranges::copy_n(stored, extent.count, &checksums[position]).in;
    reads.start(disk_.read(extent.address * block_size, part));
  }
  std::fill(filled, into.end(), 0);
  WEFT_CO_TRY(co_await reads.join());
  co_return checksums;
}

Task<Result<ChunkStore::Allocated>> ChunkStore::map(Ref ref, uint64_t offset) {
  Allocated found;
  for (uint64_t next = offset / chunk_size;; co_await yield()) {
    WEFT_CO_TRY(readable_data(ref));
    WEFT_CO_ASSIGN(const auto indexes, index_.list_chunks(ref.data, next, chunks_per_turn));
    for (const uint64_t index : indexes) {
      WEFT_CO_ASSIGN(const Chunk* chunk, index_.chunk({.data = ref.data, .index = index}));
      for (const Extent& extent : chunk->blocks.extents()) {
        const Range range{.start = (index * chunk_size) + (extent.first * block_size),
                          .length = extent.count * block_size};
        if (range.end() <= offset) continue;
        if (!found.ranges.empty() && found.ranges.back().end() == range.start) {
          found.ranges.back().length += range.length;
        } else if (found.ranges.size() < max_mapped_ranges) {
          found.ranges.push_back(range);
        } else {
          found.more = true;
          co_return found;
        }
      }
    }
    if (indexes.size() < chunks_per_turn) co_return found;
    next = indexes.back() + 1;
  }
}

}  // namespace weft
