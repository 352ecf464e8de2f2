#include "server/replication/listings.h"

#include "common/layout/checksum.h"

namespace weft {
namespace {

constexpr int max_listed_data = 1024;

// Each is decoded, which holds up the reactor.
constexpr int max_listed_chunks = 256;

uint64_t digest_of(const CutHistory& cuts) {
  if (cuts.latest_generation() == 0) return 0;
  pb::DataRecord record;
  cuts.encode(record);
  return checksum(record.SerializeAsString());
}

}  // namespace

Result<pb::DataList> list_data(ChunkStore& store, DataKey from, uint64_t end_id) {
  pb::DataList list;
  WEFT_TRY(store.index().scan_data(from, [&](DataKey key, const DataState& state) {
    if (key.group != from.group || raw(key.id) >= end_id) return false;
    if (list.data_size() == max_listed_data) {
      list.set_next(raw(key.id));
      return false;
    }
    pb::DataList::Data& data = *list.add_data();
    data.set_id(raw(key.id));
    data.set_allocated_bytes(state.blocks * block_size);
    data.set_deleted(state.deleted);
    data.set_truncate_generation(state.cuts.latest_generation());
    data.set_digest(state.digest);
    data.set_cuts_digest(digest_of(state.cuts));
    return true;
  }));
  return list;
}

Result<pb::ChunkList> list_chunks(ChunkStore& store, ChunkKey from, uint64_t end_chunk) {
  pb::ChunkList list;
  list.set_end_chunk(end_chunk);
  int seen = 0;
  WEFT_TRY(store.index().scan_chunks(from, [&](ChunkKey key, const Chunk& chunk) {
    if (key.data != from.data || key.index >= end_chunk) return false;
    if (++seen > max_listed_chunks) {
      list.set_end_chunk(key.index);
      return false;
    }
    if (const uint64_t digest = chunk.digest(key.index); digest != 0) {
      list.add_chunks(key.index);
      list.add_digests(digest);
    }
    return true;
  }));
  return list;
}

pb::WriteMark mark_of(GroupId group, TargetId target, Mark mark) {
  pb::WriteMark message;
  message.set_group(raw(group));
  message.set_target(raw(target));
  message.set_incarnation(mark.incarnation);
  message.set_sequence(mark.sequence);
  return message;
}

void encode(const ChunkStore::Image& image, pb::PutImageRequest& request) {
  request.set_data_id(raw(image.key.data.id));
  request.set_chunk(image.key.index);
  for (const auto [blocks, place] : image.runs) {
    for (const uint32_t number : {blocks.first, blocks.end, place}) request.add_runs(number);
  }
  request.mutable_checksums()->Add(image.checksums.begin(), image.checksums.end());
  request.set_digest(image.digest);
  request.set_truncate_generation(image.truncate_generation);
  if (image.request) request.set_request(*image.request);
  if (!image.receipts) return;
  for (const Receipt& receipt : *image.receipts) {
    request.add_requests(receipt.request);
    request.add_added_blocks(receipt.added_blocks);
  }
}

Result<ChunkStore::Image> decode(const pb::PutImageRequest& request) {
  const auto malformed = [] { return fail(EINVAL, "a copy of a chunk is malformed"); };
  ChunkStore::Image image{
      .key = {.data = {.group = GroupId{request.to().group()}, .id = DataId{request.data_id()}},
              .index = request.chunk()},
      .checksums = {request.checksums().begin(), request.checksums().end()},
      .digest = request.digest(),
      .truncate_generation = request.truncate_generation()};
  if (image.key.index >= max_file_size / chunk_size || request.runs_size() % 3 != 0 ||
      request.requests_size() != request.added_blocks_size() ||
      std::cmp_greater(request.requests_size(), Chunk::max_receipts)) {
    return malformed();
  }
  size_t count = 0;
  for (int i = 0; i < request.runs_size(); i += 3) {
    const Blocks blocks{.first = request.runs(i), .end = request.runs(i + 1)};
    const uint64_t place = request.runs(i + 2);
    if (blocks.first < (i == 0 ? 0 : image.runs.back().blocks.end) || blocks.first >= blocks.end ||
        blocks.end > blocks_per_chunk || place * block_size < image.size() ||
        place + blocks.count() > blocks_per_chunk) {
      return malformed();
    }
    image.runs.push_back({.blocks = blocks, .place = request.runs(i + 2)});
    count += blocks.count();
  }
  if (count != image.checksums.size() || (request.has_request() && count == 0)) return malformed();
  if (!request.has_buffer() && request.payload().size() != image.size()) return malformed();

  if (request.has_request()) {
    image.request = request.request();
    return image;
  }
  image.receipts.emplace();
  for (int i = 0; i < request.requests_size(); ++i) {
    image.receipts->push_back(
        {.request = request.requests(i), .added_blocks = request.added_blocks(i)});
  }
  return image;
}

}  // namespace weft
