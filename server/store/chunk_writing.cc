// The way of a write: its ranges become an image of whole blocks, the image goes to fresh space,
// and the journal commits the edit that names that space.

#include <algorithm>

#include "common/layout/checksum.h"
#include "common/runtime/fault_points.h"
#include "server/store/chunk_store.h"

namespace weft {
namespace {

// Other writers may take what a sync frees, so one that finds no room tries a few times.
constexpr int max_reclaims = 8;

std::optional<uint64_t> find_corruption_in(std::span<const Range> ranges,
                                           const ChunkStore::Write& write) {
  for (size_t place = 0; const Range range : ranges) {
    const size_t blocks = blocks_touched(range.start, range.length);
    if (place + blocks > write.checksums.size()) return range.start;
    const std::string_view bytes(&write.memory[(place * block_size) + (range.start % block_size)],
                                 range.length);
    if (const auto wrong =
            find_corruption(range.start, bytes, std::span(write.checksums).subspan(place, blocks)))
      return wrong;
    place += blocks;
  }
  return std::nullopt;
}

struct DiskWrite {
  uint64_t address = 0;
  std::span<const char> bytes;
};

// Deals the image's blocks over the space, and notes in `map` where each goes. Runs that follow
// each other in memory and on the disk share a write.
std::vector<DiskWrite> lay_out(const ChunkStore::Image& image, std::vector<Range> space,
                               BlockMap& map) {
  std::vector<DiskWrite> writes;
  std::span<const uint64_t> checksums = image.checksums;
  auto free = space.begin();
  for (auto [blocks, place] : image.runs) {
    while (blocks.count() > 0) {
      const auto count = static_cast<uint32_t>(std::min<uint64_t>(blocks.count(), free->length));
      map.append({.first = blocks.first, .count = count, .address = free->start},
                 checksums.first(count));
      const std::span<const char> bytes =
          image.memory.subspan(place * block_size, count * block_size);
      DiskWrite* last = writes.empty() ? nullptr : &writes.back();
      if (last != nullptr && std::to_address(last->bytes.end()) == bytes.data() &&
          last->address + (last->bytes.size() / block_size) == free->start) {
        last->bytes = {last->bytes.data(), last->bytes.size() + bytes.size()};
      } else {
        writes.push_back({.address = free->start, .bytes = bytes});
      }
      checksums = checksums.subspan(count);
      blocks.first += count;
      place += count;
      *free = {.start = free->start + count, .length = free->length - count};
      if (free->length == 0) ++free;
    }
  }
  return writes;
}

}  // namespace

Task<Result<ChunkStore::Written>> ChunkStore::write(Write request) {
  std::vector<Range> ranges{{.start = request.offset, .length = request.length}};
  ranges.insert(ranges.end(), request.more.begin(), request.more.end());
  if (const auto wrong = find_corruption_in(ranges, request)) {
    co_return fail(EBADMSG, "the bytes for offset {} reached {} with the wrong checksum", *wrong,
                   options_.name);
  }
  RangeLocks::Lock lock(locks_, request.ref.data, request.offset, ranges.back().end());
  co_await lock.granted();
  WEFT_CO_TRY(co_await journal_.make_room());

  Image image{.key = chunk_at(request.ref.data, request.offset),
              .truncate_generation = request.ref.truncate_generation,
              .request = request.origin.request,
              .memory = request.memory};
  WEFT_CO_ASSIGN(const DataState* state, live_data(image.key.data, request.origin.session));
  WEFT_CO_ASSIGN(const auto receipt, find_receipt(image.key, request.origin));
  if (receipt) {
    reached(FaultPoint::write_resent);
    Written resent = written(*receipt);
    resent.repeated = true;
    co_return resent;
  }
  WEFT_CO_ASSIGN(const uint64_t end,
                 state->cuts.clip(image.truncate_generation, request.offset, ranges.back().end()));
  if (end == request.offset) co_return written(0);
  for (uint32_t place = 0; const Range range : ranges) {
    if (range.start >= end) break;
    const Range kept{.start = range.start, .length = std::min(range.end(), end) - range.start};
    const auto checksums =
        std::span(request.checksums).subspan(place, blocks_touched(kept.start, kept.length));
    WEFT_CO_TRY(co_await add_range(&image, kept, place, checksums));
    place += checksums.size();
  }
  image.memory = image.memory.first(image.size());
  image.digest = digest_of(image.checksums);

  WEFT_CO_ASSIGN(const int64_t added,
                 co_await store_image(image, Allocator::Need::ordinary, request.origin.session));
  Written done = written(added);
  done.stored = std::move(image);
  co_return done;
}

Result<std::optional<int64_t>> ChunkStore::find_receipt(ChunkKey key, Origin origin) {
  WEFT_ASSIGN(const Chunk* chunk, index_.chunk(key));
  return chunk->added_by(origin.request);
}

// Adds a run for the range, with the bytes that surround it in its first and last blocks.
Task<Status> ChunkStore::add_range(Image* image, Range range, uint32_t place,
                                   std::span<const uint64_t> checksums) {
  const DataKey data = image->key.data;
  const Blocks blocks = Blocks::touched(range.start, range.length);
  const std::span<char> memory =
      image->memory.subspan(place * block_size, blocks.count() * block_size);
  const uint64_t first = round_down(range.start, block_size);
  const uint64_t last = round_down(range.end() - 1, block_size);

  std::string rest;
  if (!image->runs.empty() && image->runs.back().blocks.end > blocks.first) {
    // The last range ended in this block, which now moves to our run.
    rest.assign(&image->memory[image->size() - block_size], block_size);
    image->checksums.pop_back();
    if (--image->runs.back().blocks.end == image->runs.back().blocks.first) image->runs.pop_back();
  } else if (range.start > first) {
    WEFT_CO_ASSIGN(rest, co_await present_block(data, first));
  }
  image->runs.push_back({.blocks = blocks, .place = place});
  image->checksums.insert(image->checksums.end(), checksums.begin(), checksums.end());
  const std::span<uint64_t> own = std::span(image->checksums).last(blocks.count());
  if (range.start > first)
    own.front() = complete_block(data, first, memory.first(block_size), range, rest);
  if (range.end() < last + block_size && range.start <= last) {
    WEFT_CO_ASSIGN(rest, co_await present_block(data, last));
    own.back() = complete_block(data, last, memory.last(block_size), range, rest);
  }
  co_return {};
}

Task<Result<std::string>> ChunkStore::present_block(DataKey data, uint64_t offset) {
  WEFT_CO_ASSIGN(const Chunk* chunk, index_.chunk(chunk_at(data, offset)));
  const BlockMap stored = chunk->blocks.slice(Blocks::touched(offset, block_size));
  if (stored.checksums().empty()) co_return std::string(block_size, '\0');

  const uint64_t wanted = stored.checksums().front();
  const Block* kept = partial_blocks_.find({data, offset});
  if (kept != nullptr && checksum(kept->bytes) == wanted) co_return kept->bytes;

  const AlignedBytes memory(block_size);
  WEFT_CO_TRY(co_await read_blocks(data, offset, memory.span()));
  std::string bytes(memory.span().data(), block_size);
  if (checksum(bytes) != wanted) co_return corrupt_block(data, offset);
  co_return bytes;
}

// Surrounds the range's share of a block with the rest of it, and gives its checksum.
uint64_t ChunkStore::complete_block(DataKey data, uint64_t offset, std::span<char> block,
                                    Range range, std::string_view rest) {
  const size_t from = std::max(range.start, offset) - offset;
  const size_t to = std::min(range.end() - offset, block_size);
  std::ranges::copy(rest.substr(0, from), block.begin());
  std::ranges::copy(rest.substr(to), block.subspan(to).begin());
  partial_blocks_.put({data, offset}, {.bytes{block.data(), block_size}});
  return checksum({block.data(), block_size});
}

// Gives the change in the number of allocated blocks.
Task<Result<int64_t>> ChunkStore::store_image(const Image& image, Allocator::Need need,
                                              SessionId writer) {
  ChunkEdit edit{.key = image.key,
                 .digest = image.digest,
                 .truncate_generation = image.truncate_generation,
                 .request = image.request,
                 .receipts = image.receipts};
  if (image.receipts) {
    edit.erase = image.receipts->empty() && image.runs.empty() && image.truncate_generation == 0;
  } else {
    edit.blocks.clear();
    for (const Image::Run& run : image.runs) edit.blocks.push_back(run.blocks);
  }
  if (!image.runs.empty()) WEFT_CO_TRY(co_await place(&edit, image, need));
  WEFT_CO_ASSIGN(const int64_t added, commit(edit, writer));
  if (image.checksums.size() == blocks_per_chunk) index_.uncache(image.key);
  co_return added;
}

// Writes blocks to fresh space, and adds them to the edit. A failure abandons the edit.
Task<Status> ChunkStore::place(ChunkEdit* edit, const Image& image, Allocator::Need need) {
  const auto ranges = co_await allocate(image.checksums.size(), need);
  Status status;
  if (ranges) {
    TaskGroup writes;
    for (const auto& [address, bytes] : lay_out(image, *ranges, edit->written)) {
      writes.start(disk_.write(address * block_size, bytes));
    }
    status = co_await writes.join();
    if (!status)
      status = fail(status.error().code, "{}: {}", options_.name, status.error().message());
  } else {
    status = fail(ranges.error());
  }
  if (!status) abandon(*edit);
  co_return status;
}

Task<Result<std::vector<Range>>> ChunkStore::allocate(uint64_t blocks, Allocator::Need need) {
  for (int reclaims = 0; reclaims <= max_reclaims; ++reclaims) {
    auto ranges = co_await allocator_.allocate(blocks, need);
    if (!ranges.failed_with(ENOSPC)) co_return ranges;
    if (!journal_.sync_would_free_space()) break;
    WEFT_CO_TRY(co_await journal_.sync());
  }
  co_return fail(ENOSPC, "{} is full; delete files, or make room on its filesystem", options_.name);
}

// A fence or a delete may have come while the blocks were being written.
Result<int64_t> ChunkStore::commit(const ChunkEdit& edit, SessionId writer) {
  const auto state = live_data(edit.key.data, writer);
  Result<int64_t> added = state ? journal_.commit(edit) : fail(state.error());
  if (!added) abandon(edit);
  return added;
}

void ChunkStore::abandon(const ChunkEdit& edit) {
  for (const Extent& extent : edit.written.extents()) allocator_.free(extent.on_disk());
}

ChunkStore::Written ChunkStore::written(int64_t added_blocks) const {
  return {.mark = journal_.mark(), .added_bytes = added_blocks * static_cast<int64_t>(block_size)};
}

}  // namespace weft
