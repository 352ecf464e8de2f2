#pragma once

#include <map>
#include <set>
#include <vector>

#include "common/kv/kv_store.h"
#include "server/store/chunk.h"
#include "server/store/cut_history.h"
#include "server/store/keys.h"
#include "server/store/range_set.h"
#include "server/store/record_cache.h"

namespace weft {

// What a target knows of one file's data in one group. For unknown data it is all zero.
struct DataState {
  uint64_t chunks = 0;
  uint64_t blocks = 0;
  CutHistory cuts;
  bool deleted = false;
  uint64_t digest = 0;

  [[nodiscard]] size_t memory_bytes() const { return sizeof(DataState) + cuts.memory_bytes(); }
};

// A NumberRecord, serialized.
std::string number_record(uint64_t value);

// The records of a target's chunks and data, and the set of disk blocks that they use. Every change
// is one batch, which keeps the three in step; a change that fails leaves no trace.
class ChunkIndex : Pinned {
 public:
  ChunkIndex(KvStore& store, size_t cache_bytes);

  // Reads the used ranges, and no chunk's record.
  Status load();

  // Never null. Each is good until the next call that changes or finds a record of its kind.
  Result<const Chunk*> chunk(ChunkKey key);
  Result<const DataState*> data(DataKey key);

  // The indexes of the data's chunks, from `first` on.
  Result<std::vector<uint64_t>> list_chunks(DataKey data, uint64_t first, size_t limit);

  // These two go past the caches, in order, until the visitor returns false. Chunks end with their
  // group.
  Status scan_data(DataKey from, const std::function<bool(DataKey, const DataState&)>& visit);
  Status scan_chunks(ChunkKey from, const std::function<bool(ChunkKey, const Chunk&)>& visit);

  // Stores the chunk, or erases it if it does not exist. It has lost the `dropped` blocks and
  // gained the `added` ones. Both of these write the caller's batch with their own changes.
  Status replace_chunk(ChunkKey key, Chunk chunk, const BlockMap& dropped, const BlockMap& added,
                       Batch batch);
  Status replace_data(const std::map<DataKey, DataState>& states, Batch batch);

  // Those in which a chunk's record has been found to make no sense.
  [[nodiscard]] const std::set<DataKey>& damaged() const { return damaged_; }

  // Erases those records, so the chunks become holes. Their blocks are unknown, and stay in use.
  Status discard_damaged(DataKey data);

  // For a record that will not be wanted soon, so that a stream does not flush the cache.
  void uncache(ChunkKey key) { chunks_.erase(key); }

  [[nodiscard]] const RangeSet& used() const { return used_; }

 private:
  Result<Chunk> decode(DataKey data, std::string_view value);
  void change_used(const BlockMap& from, const BlockMap& to, Batch& batch);

  KvStore& store_;
  RecordCache<ChunkKey, Chunk> chunks_;
  RecordCache<DataKey, DataState> data_;
  RangeSet used_;
  std::set<DataKey> damaged_;
};

}  // namespace weft
