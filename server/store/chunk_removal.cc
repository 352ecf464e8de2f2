// The ways in which a chunk store loses bytes on purpose: punch, cut and delete. Each goes a chunk
// at a time, and a repeat finishes what a crash interrupted.

#include <algorithm>

#include "common/kv/numbered.h"
#include "common/layout/checksum.h"
#include "common/runtime/log.h"
#include "server/store/chunk_store.h"
#include "server/store/records.pb.h"

namespace weft {
namespace {

constexpr Duration prune_interval = 1h;

uint64_t in_unix_seconds(WallTime time) {
  return std::max<int64_t>(0, time.time_since_epoch() / 1s);
}

}  // namespace

// Bytes to turn into zeros, under a lock on them.
struct ChunkStore::Zeroing {
  Ref ref;
  uint64_t offset = 0;
  uint64_t end = 0;
  std::optional<Origin> punch = std::nullopt;  // Without one, it is a cut.
};

Task<Result<ChunkStore::Written>> ChunkStore::punch(Ref ref, Origin origin, uint64_t offset,
                                                    uint64_t length) {
  RangeLocks::Lock lock(locks_, ref.data, offset, offset + length);
  co_await lock.granted();
  const ChunkKey first = chunk_at(ref.data, offset);
  WEFT_CO_ASSIGN(const DataState* state, live_data(ref.data, origin.session));
  WEFT_CO_ASSIGN(const auto receipt, find_receipt(first, origin));
  if (receipt) co_return written(*receipt);
  WEFT_CO_ASSIGN(const uint64_t end,
                 state->cuts.clip(ref.truncate_generation, offset, offset + length));
  if (end == offset) co_return written(0);

  // The first chunk goes last, and even if it does not exist: its receipt is for the whole punch.
  const Zeroing zeroing{.ref = ref, .offset = offset, .end = end, .punch = origin};
  WEFT_CO_ASSIGN(const int64_t elsewhere, co_await zero_chunks(zeroing, first.index + 1));
  WEFT_CO_ASSIGN(const int64_t added, co_await zero_in_chunk(zeroing, first.index, elsewhere));
  co_return written(added);
}

Task<Result<uint64_t>> ChunkStore::cut(Ref ref, uint64_t size) {
  {
    RangeLocks::Lock lock(locks_, ref.data, size, max_file_size);
    co_await lock.granted();
    WEFT_CO_ASSIGN(const DataState* old, live_data(ref.data));
    DataState state = *old;
    state.cuts.add(ref.truncate_generation, size);
    WEFT_CO_TRY(index_.replace_data({{ref.data, state}}, {}));
    WEFT_CO_TRY(co_await zero_chunks({.ref = ref, .offset = size, .end = max_file_size},
                                     size / chunk_size));
  }
  WEFT_CO_TRY(co_await settle_removal());
  WEFT_CO_ASSIGN(const DataState* state, index_.data(ref.data));
  co_return state->blocks* block_size;
}

Task<Result<int64_t>> ChunkStore::zero_chunks(Zeroing zeroing, uint64_t first_chunk) {
  int64_t added = 0;
  for (uint64_t next = first_chunk; next * chunk_size < zeroing.end; co_await yield()) {
    WEFT_CO_ASSIGN(const auto indexes, index_.list_chunks(zeroing.ref.data, next, chunks_per_turn));
    for (const uint64_t index : indexes) {
      if (index * chunk_size >= zeroing.end) co_return added;
      WEFT_CO_ASSIGN(const int64_t here, co_await zero_in_chunk(zeroing, index, 0));
      added += here;
    }
    if (indexes.size() < chunks_per_turn) break;
    next = indexes.back() + 1;
  }
  co_return added;
}

Task<Result<int64_t>> ChunkStore::zero_in_chunk(Zeroing zeroing, uint64_t index,
                                                int64_t added_elsewhere) {
  WEFT_CO_TRY(co_await journal_.make_room());
  const uint64_t chunk_offset = index * chunk_size;
  const uint64_t offset = std::max(zeroing.offset, chunk_offset);
  const uint64_t end = std::min(zeroing.end, chunk_offset + chunk_size);
  ChunkEdit edit{.key = {.data = zeroing.ref.data, .index = index},
                 .blocks = {Blocks::touched(offset, end - offset)},
                 .added_elsewhere = added_elsewhere};

  WEFT_CO_ASSIGN(const Chunk* chunk, index_.chunk(edit.key));
  if (zeroing.punch) {
    if (const auto added = chunk->added_by(zeroing.punch->request)) co_return *added;
    edit.request = zeroing.punch->request;
  } else {
    // Nobody writes under a generation before its cut has ended, so such a chunk has had this cut.
    if (chunk->truncate_generation >= zeroing.ref.truncate_generation) co_return 0;
    edit.erase = offset == chunk_offset;
    if (!edit.erase && chunk->blocks.slice(edit.blocks).block_count() == 0) co_return 0;
  }

  std::vector<uint64_t> checksums;
  const uint64_t first = round_down(offset, block_size);
  const uint64_t last = round_down(end - 1, block_size);
  if (offset > first) WEFT_CO_TRY(co_await zero_in_block(zeroing, first, &edit, &checksums));
  if (end < last + block_size && offset <= last) {
    WEFT_CO_TRY(co_await zero_in_block(zeroing, last, &edit, &checksums));
  }
  edit.digest = digest_of(checksums);
  co_return commit(edit, zeroing.punch.value_or(Origin()).session);
}

// Adds to the edit a copy of a block that is zeroed in part, and to `checksums` that copy's.
// A failure abandons the edit.
Task<Status> ChunkStore::zero_in_block(Zeroing zeroing, uint64_t block_offset, ChunkEdit* edit,
                                       std::vector<uint64_t>* checksums) {
  const AlignedBytes memory(block_size);
  const std::span<char> block = memory.span();
  const auto stored = co_await read_blocks(zeroing.ref.data, block_offset, block);
  const bool intact = stored && checksum({block.data(), block_size}) == stored->front();
  if (!intact) {
    const Failure corrupt = corrupt_block(zeroing.ref.data, block_offset);
    if (zeroing.punch || !stored) {
      abandon(*edit);
      co_return stored ? corrupt : fail(stored.error());
    }
  }
  const Blocks place_in_chunk = Blocks::touched(block_offset, block_size);
  if (const auto chunk = index_.chunk(edit->key);
      chunk && (*chunk)->blocks.slice(place_in_chunk).block_count() == 0) {
    co_return {};  // A hole stays one.
  }

  const size_t from = std::max(zeroing.offset, block_offset) - block_offset;
  const size_t to = std::min(zeroing.end - block_offset, block_size);
  std::ranges::fill(block.subspan(from, to - from), 0);
  checksums->push_back(checksum({block.data(), block_size}));
  // A cut must go through, or its file could never be truncated. What was corrupt stays so.
  const uint64_t recorded = intact ? checksums->back() : ~checksums->back();
  const Image zeroed{
      .runs = {{.blocks = place_in_chunk}}, .checksums = {recorded}, .memory = block};
  co_return co_await place(edit, zeroed, Allocator::Need::makes_room);
}

Task<Status> ChunkStore::remove(std::vector<DataKey> keys, std::function<bool()> wanted) {
  WEFT_CO_TRY(health());
  std::map<DataKey, DataState> tombstones;
  std::vector<DataKey> with_chunks;
  pb::TombstonesRecord record;
  for (const DataKey key : keys) {
    WEFT_CO_ASSIGN(const DataState* state, index_.data(key));
    if (state->chunks > 0) with_chunks.push_back(key);
    if (state->deleted) continue;
    tombstones[key] = {
        .chunks = state->chunks, .blocks = state->blocks, .deleted = true, .digest = state->digest};
    record.add_groups(raw(key.group));
    record.add_data_ids(raw(key.id));
  }
  if (!tombstones.empty()) {
    Batch batch;
    batch.put(make_key(tag::tombstones, in_unix_seconds(wall_time()), random_u64()),
              record.SerializeAsString());
    WEFT_CO_TRY(index_.replace_data(tombstones, std::move(batch)));
  }
  for (const DataKey key : with_chunks) WEFT_CO_TRY(co_await erase_chunks(key, wanted));
  co_return co_await settle_removal();
}

// It needs no lock: once the tombstone is there, no other change to the data commits.
Task<Status> ChunkStore::erase_chunks(DataKey data, std::function<bool()> wanted) {
  for (uint64_t next = 0;;) {
    WEFT_CO_TRY(co_await journal_.make_room());
    WEFT_CO_ASSIGN(const auto indexes, index_.list_chunks(data, next, chunks_per_turn));
    for (const uint64_t index : indexes) {
      WEFT_CO_TRY(journal_.commit({.key = {.data = data, .index = index}, .erase = true}));
      next = index + 1;
    }
    co_await yield();
    if (indexes.size() < chunks_per_turn) co_return {};
    if (wanted && !wanted()) co_return fail(EREMCHG, "a delete has given way to a new epoch");
  }
}

Task<Status> ChunkStore::settle_removal() {
  // Whoever deletes on a full filesystem expects to write next, perhaps to another target on it.
  WEFT_CO_TRY(co_await journal_.sync());
  if (allocator_.filesystem_is_tight()) co_await allocator_.give_back();
  co_return {};
}

// Says whether there were any that had expired.
Task<Result<bool>> ChunkStore::prune_oldest_tombstones() {
  const uint64_t expired_before = in_unix_seconds(wall_time() - tombstone_life);
  Batch batch;
  pb::TombstonesRecord oldest;
  WEFT_CO_TRY(scan_numbered<pb::TombstonesRecord, 1>(
      store_, make_key(tag::tombstones), {},
      [&](std::string_view key, pb::TombstonesRecord record) {
        if (key_number(key, 0) < expired_before) batch.erase(std::string(key));
        oldest = std::move(record);
        return false;
      }));
  if (batch.changes.empty()) co_return false;

  std::map<DataKey, DataState> forgotten;
  for (int i = 0; i < std::min(oldest.groups_size(), oldest.data_ids_size()); ++i) {
    const DataKey key{.group = GroupId{oldest.groups(i)}, .id = DataId{oldest.data_ids(i)}};
    WEFT_CO_ASSIGN(const DataState* state, index_.data(key));
    // Chunks are left only if a delete was interrupted and never repeated.
    if (state->chunks > 0) WEFT_CO_TRY(co_await erase_chunks(key));
    forgotten[key] = {};
  }
  WEFT_CO_TRY(index_.replace_data(forgotten, std::move(batch)));
  co_return true;
}

Task<> ChunkStore::keep_pruning() {
  while (true) {
    const Result<bool> pruned = co_await prune_oldest_tombstones();
    if (!pruned) log::warning("{} cannot prune: {}", options_.name, pruned.error().message());
    co_await sleep_for(pruned.value_or(false) ? 0ns : prune_interval);
  }
}

}  // namespace weft
