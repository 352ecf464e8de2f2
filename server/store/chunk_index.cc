#include "server/store/chunk_index.h"

#include <algorithm>

#include "common/kv/numbered.h"
#include "server/store/records.pb.h"

namespace weft {
namespace {

constexpr size_t max_damaged = 4096;

DataKey data_in(std::string_view key) {
  return {.group = GroupId{static_cast<uint32_t>(key_number(key, 0))},
          .id = DataId{key_number(key, 1)}};
}

DataState state_in(const pb::DataRecord& record) {
  return {.chunks = record.chunks(),
          .blocks = record.blocks(),
          .cuts = CutHistory::decode(record),
          .deleted = record.deleted(),
          .digest = record.digest()};
}

void put_data(Batch& batch, DataKey key, const DataState& state) {
  pb::DataRecord record;
  record.set_chunks(state.chunks);
  record.set_blocks(state.blocks);
  record.set_deleted(state.deleted);
  record.set_digest(state.digest);
  state.cuts.encode(record);
  if (record.ByteSizeLong() == 0) {
    batch.erase(key_of(key));
  } else {
    batch.put(key_of(key), record.SerializeAsString());
  }
}

void put_chunk(Batch& batch, ChunkKey key, const Chunk& chunk) {
  if (!chunk.exists()) return batch.erase(key_of(key));
  pb::ChunkRecord record;
  chunk.encode(record);
  batch.put(key_of(key), record.SerializeAsString());
}

void put_used(Batch& batch, uint64_t start, uint64_t end) {
  if (start == end) return batch.erase(make_key(tag::used, start));
  batch.put(make_key(tag::used, start), number_record(end - start));
}

}  // namespace

std::string number_record(uint64_t value) {
  pb::NumberRecord record;
  record.set_value(value);
  return record.SerializeAsString();
}

ChunkIndex::ChunkIndex(KvStore& store, size_t cache_bytes)
    : store_(store), chunks_(cache_bytes - (cache_bytes / 8)), data_(cache_bytes / 8) {}

Status ChunkIndex::load() {
  bool sound = true;
  WEFT_TRY(scan_numbered<pb::NumberRecord, 1>(
      store_, make_key(tag::used), {}, [&](std::string_view key, const pb::NumberRecord& length) {
        const Range range{.start = key_number(key, 0), .length = length.value()};
        sound = range.is_possible() && !used_.overlaps(range);
        if (sound) used_.add(range);
        return sound;
      }));
  if (!sound) return fail(EIO, "the index's record of used space is damaged");
  return {};
}

Result<Chunk> ChunkIndex::decode(DataKey data, std::string_view value) {
  const auto record = parse_record<pb::ChunkRecord>(value);
  Result<Chunk> chunk = record ? Chunk::decode(*record) : fail(record.error());
  if (!chunk && damaged_.size() < max_damaged) damaged_.insert(data);
  return chunk;
}

Result<const Chunk*> ChunkIndex::chunk(ChunkKey key) {
  if (const Chunk* cached = chunks_.find(key)) return cached;
  WEFT_ASSIGN(const auto value, store_.get(key_of(key)));
  if (!value) return chunks_.put(key, {});
  WEFT_ASSIGN(Chunk chunk, decode(key.data, *value));
  return chunks_.put(key, std::move(chunk));
}

Result<const DataState*> ChunkIndex::data(DataKey key) {
  if (const DataState* cached = data_.find(key)) return cached;
  WEFT_ASSIGN(const auto record, get_record<pb::DataRecord>(store_, key_of(key)));
  if (!record) return data_.put(key, {});
  return data_.put(key, state_in(*record));
}

Status ChunkIndex::scan_data(DataKey from,
                             const std::function<bool(DataKey, const DataState&)>& visit) {
  return scan_numbered<pb::DataRecord, 2>(store_, make_key(tag::data), key_of(from),
                                          [&](std::string_view key, const pb::DataRecord& record) {
                                            return visit(data_in(key), state_in(record));
                                          });
}

Status ChunkIndex::scan_chunks(ChunkKey from,
                               const std::function<bool(ChunkKey, const Chunk&)>& visit) {
  Status decoded;
  WEFT_TRY(scan_numbered_keys<3>(
      store_, make_key(tag::chunk, from.data.group), key_of(from),
      [&](std::string_view key, std::string_view value) {
        const Result<Chunk> chunk = decode(data_in(key), value);
        if (!chunk) decoded = fail(chunk.error());
        return chunk && visit({.data = data_in(key), .index = key_number(key, 2)}, *chunk);
      }));
  return decoded;
}

Result<std::vector<uint64_t>> ChunkIndex::list_chunks(DataKey data, uint64_t first, size_t limit) {
  std::vector<uint64_t> indexes;
  WEFT_TRY(scan_numbered_keys<3>(store_, make_key(tag::chunk, data.group, data.id),
                                 key_of(ChunkKey{.data = data, .index = first}),
                                 [&](std::string_view key, std::string_view /*record*/) {
                                   indexes.push_back(key_number(key, 2));
                                   return indexes.size() < limit;
                                 }));
  return indexes;
}

Status ChunkIndex::replace_chunk(ChunkKey key, Chunk chunk, const BlockMap& dropped,
                                 const BlockMap& added, Batch batch) {
  if (!std::ranges::all_of(dropped.extents(),
                           [this](const Extent& old) { return used_.contains(old.on_disk()); }) ||
      std::ranges::any_of(added.extents(), [this](const Extent& fresh) {
        return used_.overlaps(fresh.on_disk());
      })) {
    return fail(EIO, "the index is damaged: a chunk's record and that of used space disagree");
  }
  WEFT_ASSIGN(const Chunk* old, this->chunk(key));
  WEFT_ASSIGN(const DataState* old_state, data(key.data));
  DataState state = *old_state;
  state.chunks += static_cast<int>(chunk.exists()) - static_cast<int>(old->exists());
  state.blocks += added.block_count() - dropped.block_count();
  state.digest += chunk.digest(key.index) - old->digest(key.index);

  put_chunk(batch, key, chunk);
  put_data(batch, key.data, state);
  change_used(dropped, added, batch);
  if (Status written = store_.write(batch); !written) {
    change_used(added, dropped, batch);
    return written;
  }
  data_.put(key.data, std::move(state));
  if (chunk.exists()) {
    chunks_.put(key, std::move(chunk));
  } else {
    chunks_.erase(key);
  }
  return {};
}

Status ChunkIndex::replace_data(const std::map<DataKey, DataState>& states, Batch batch) {
  for (const auto& [key, state] : states) put_data(batch, key, state);
  WEFT_TRY(store_.write(batch));
  for (const auto& [key, state] : states) data_.erase(key);
  return {};
}

Status ChunkIndex::discard_damaged(DataKey data) {
  WEFT_ASSIGN(const DataState* old, this->data(data));
  DataState state{.cuts = old->cuts, .deleted = old->deleted};
  Batch batch;
  const auto count = [&](std::string_view key, std::string_view value) {
    if (const Result<Chunk> chunk = decode(data, value)) {
      ++state.chunks;
      state.blocks += chunk->blocks.block_count();
      state.digest += chunk->digest(key_number(key, 2));
    } else {
      batch.erase(std::string(key));
    }
    return true;
  };
  WEFT_TRY(scan_numbered_keys<3>(store_, make_key(tag::chunk, data.group, data.id), {}, count));
  WEFT_TRY(replace_data({{data, state}}, std::move(batch)));
  damaged_.erase(data);
  return {};
}

void ChunkIndex::change_used(const BlockMap& from, const BlockMap& to, Batch& batch) {
  for (const Extent& extent : from.extents()) {
    const Range range = extent.on_disk();
    const Range whole = used_.remove(range);
    put_used(batch, whole.start, range.start);
    if (range.end() < whole.end()) put_used(batch, range.end(), whole.end());
  }
  for (const Extent& extent : to.extents()) {
    const Range range = extent.on_disk();
    const Range whole = used_.add(range);
    put_used(batch, whole.start, whole.end());
    if (range.end() < whole.end()) batch.erase(make_key(tag::used, range.end()));
  }
}

}  // namespace weft
