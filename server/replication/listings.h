#pragma once

#include "server/replication/replica_methods.h"
#include "server/store/chunk_store.h"

// A chunk store's contents as they go between targets. Lists fit in a message.
namespace weft {

Result<pb::DataList> list_data(ChunkStore& store, DataKey from, uint64_t end_id = UINT64_MAX);
Result<pb::ChunkList> list_chunks(ChunkStore& store, ChunkKey from, uint64_t end_chunk);

pb::WriteMark mark_of(GroupId group, TargetId target, Mark mark);

// Without its bytes, and back. A decoded image has no memory yet.
void encode(const ChunkStore::Image& image, pb::PutImageRequest& request);
Result<ChunkStore::Image> decode(const pb::PutImageRequest& request);

}  // namespace weft
