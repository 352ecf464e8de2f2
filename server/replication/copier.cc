#include "server/replication/copier.h"

#include "common/layout/checksum.h"
#include "common/metrics/incidents.h"
#include "common/runtime/fault_points.h"
#include "common/runtime/log.h"
#include "server/replication/listings.h"

namespace weft {
namespace {

constexpr size_t buffer_budget = 16 * mib;

pb::PlaceRequest place_of(ChunkKey key) {
  pb::PlaceRequest request;
  request.set_data_id(raw(key.data.id));
  request.set_chunk(key.index);
  return request;
}

ChunkStore::Image block_of(const ChunkStore::Image& chunk, uint32_t block, uint64_t checksum) {
  return {.key = chunk.key,
          .runs = {{.blocks = {.first = block, .end = block + 1}}},
          .checksums = {checksum},
          .digest = digest_of({&checksum, 1}),
          .memory = chunk.memory.subspan(block * block_size, block_size)};
}

}  // namespace

Copier::Chunks Copier::Chunks::touched(uint64_t offset, uint64_t length) {
  return {.first = offset / chunk_size, .end = round_up(offset + length, chunk_size) / chunk_size};
}

Copier::Copier(Roster& roster)
    : roster_(roster),
      buffers_(roster.cluster().endpoint().transport(), Access::remote, buffer_budget) {}

Task<Result<Copier::Loaded>> Copier::load(const Turn& turn, ChunkKey key) {
  Loaded loaded;
  WEFT_CO_ASSIGN(loaded.buffer, co_await buffers_.acquire());
  WEFT_CO_ASSIGN(loaded.image,
                 co_await turn.store->take_image(key, loaded.buffer->first(chunk_size)));
  loaded.was_corrupt = loaded.image.verify();
  if (loaded.was_corrupt.empty()) co_return loaded;

  for (const auto& [block, wanted] : loaded.was_corrupt)
    WEFT_CO_TRY(co_await fetch(turn, loaded, block, wanted));
  loaded.is_corrupt = loaded.image.verify();
  metrics::count(metrics::Incident::corrupt_data);
  log::warning(
      "target {} has {} corrupt blocks in chunk {} of data {:#x}, and other copies have {} of them",
      raw(turn.target), loaded.was_corrupt.size(), key.index, raw(key.data.id),
      loaded.was_corrupt.size() - loaded.is_corrupt.size());
  if (loaded.is_corrupt.empty()) {
    WEFT_CO_TRY(co_await turn.store->put_image(loaded.image));
    co_return loaded;
  }
  // What nobody else has stays as it lies, since the drive may yet read it.
  for (const auto& [block, wanted] : loaded.was_corrupt) {
    if (loaded.is_corrupt.contains(block)) continue;
    WEFT_CO_TRY(co_await turn.store->put_image(block_of(loaded.image, block, wanted)));
  }
  co_return loaded;
}

// The checksum says which bytes are right, so even a follower that is behind may have them.
Task<Status> Copier::fetch(const Turn& turn, Loaded& loaded, uint32_t block, uint64_t wanted) {
  pb::PlaceRequest request = place_of(loaded.image.key);
  request.set_block(block);
  for (const TargetId follower : turn.followers) {
    WEFT_CO_ASSIGN(const auto reply,
                   co_await roster_.call(turn, follower, method::read_block, request));
    if (reply.bytes().size() != block_size || checksum(reply.bytes()) != wanted) continue;
    reached(FaultPoint::primary_block_mended);
    reply.bytes().copy(&loaded.image.memory[block * block_size], block_size);
    break;
  }
  co_return {};
}

// A follower that reads the buffer after we have given up on it finds the wrong checksum.
Task<Status> Copier::send(const Turn& turn, TargetId follower, const ChunkStore::Image& image,
                          const Buffer* buffer, Marks& marks) {
  pb::PutImageRequest request;
  encode(image, request);
  if (image.request && !roster_.cluster().map().copies_of(turn.group)->compared()) {
    WEFT_CO_ASSIGN(const Chunk* chunk, turn.store->index().chunk(image.key));
    for (const Receipt& receipt : chunk->receipts) request.add_known_requests(receipt.request);
  }
  if (buffer == nullptr || image.memory.size() <= max_payload_size) {
    request.mutable_payload()->assign(image.memory.begin(), image.memory.end());
  } else {
    const RemoteBuffer source = buffer->region().remote(image.memory.data());
    request.mutable_buffer()->set_address(source.address);
    request.mutable_buffer()->set_key(source.key);
  }
  WEFT_CO_ASSIGN(const auto reply,
                 co_await roster_.call(turn, follower, method::put_image, std::move(request)));
  note(follower, reply);
  add_mark(marks, reply.mark());
  if (!reply.diverged()) co_return {};
  const Result<uint64_t> copied = co_await copy(turn, follower, image.key, marks);
  if (!copied) co_return roster_.step_aside(turn, copied.error());
  co_return {};
}

Task<Result<uint64_t>> Copier::copy(const Turn& turn, TargetId follower, ChunkKey key,
                                    Marks& marks) {
  const Result<Loaded> loaded = co_await load(turn, key);
  if (loaded.failed_with(ESTALE)) co_return 0;  // The delete goes to the follower too.
  if (!loaded) co_return fail(loaded.error());
  // Another member has every acknowledged write, and may well have them whole.
  if (!loaded->is_corrupt.empty() &&
      roster_.cluster().map().copies_of(turn.group)->members_size() > 1) {
    co_return roster_.step_aside(
        turn, {.code = EIO,
               .cause = fmt::format("it cannot read chunk {} of data {:#x}", key.index,
                                    raw(key.data.id))});
  }
  WEFT_CO_TRY(co_await send(turn, follower, loaded->image, loaded->buffer.get(), marks));
  co_return loaded->image.memory.size();
}

Task<Status> Copier::copy_cuts(const Turn& turn, TargetId follower, DataKey data) {
  WEFT_CO_ASSIGN(const DataState* state, turn.store->index().data(data));
  pb::FollowRequest request;
  request.set_data_id(raw(data.id));
  state->cuts.encode(*request.mutable_cuts());
  co_return co_await status_of(
      roster_.call(turn, follower, method::follow_group, std::move(request)));
}

Task<Result<std::vector<uint64_t>>> Copier::compare(const Turn& turn, TargetId follower,
                                                    DataKey data, Chunks& left, Marks& marks) {
  const ChunkKey from{.data = data, .index = left.first};
  pb::PlaceRequest request = place_of(from);
  request.set_end_chunk(left.end);
  WEFT_CO_ASSIGN(const auto theirs,
                 co_await roster_.call(turn, follower, method::list_chunks, std::move(request)));
  if (theirs.chunks_size() != theirs.digests_size() || theirs.end_chunk() <= left.first) {
    co_return roster_.drop(turn, follower, {.code = EBADMSG, .cause = "its list is malformed"});
  }
  add_mark(marks, theirs.mark());
  WEFT_CO_ASSIGN(const auto ours,
                 list_chunks(*turn.store, from, std::min(left.end, theirs.end_chunk())));
  left.first = ours.end_chunk();

  std::map<uint64_t, uint64_t> differences;
  for (const pb::ChunkList* list : {&ours, &theirs}) {
    for (int i = 0; i < list->chunks_size(); ++i) differences[list->chunks(i)] ^= list->digests(i);
  }
  std::vector<uint64_t> differing;
  for (const auto& [index, difference] : differences) {
    if (difference != 0 && index < left.first) differing.push_back(index);
  }
  co_return differing;
}

Task<Status> Copier::equalize(const Turn& turn, DataKey data, Chunks chunks, Marks& marks) {
  for (const TargetId follower : turn.followers) {
    for (Chunks left = chunks; left.first < left.end;) {
      WEFT_CO_ASSIGN(const auto differing, co_await compare(turn, follower, data, left, marks));
      TaskGroup copies;  // The buffers pace them.
      for (const uint64_t index : differing)
        copies.start(status_of(copy(turn, follower, {data, index}, marks)));
      WEFT_CO_TRY(co_await copies.join());
    }
  }
  co_return {};
}

void Copier::note(TargetId follower, const pb::FollowerReply& reply) {
  if (reply.full()) {
    full_.insert(follower);
  } else {
    full_.erase(follower);
  }
}

Task<Status> Copier::check_room(const Turn& turn) {
  for (const TargetId follower : turn.followers) {
    if (!full_.contains(follower)) continue;
    WEFT_CO_ASSIGN(const auto reply, co_await roster_.call(turn, follower, method::follow_group,
                                                           pb::FollowRequest()));
    note(follower, reply);
    if (reply.full()) {
      co_return fail(ENOSPC, "target {} is full; delete files, or make room on its filesystem",
                     raw(follower));
    }
  }
  co_return {};
}

}  // namespace weft
