#include "server/replication/follower.h"

#include "server/replication/listings.h"

namespace weft {
namespace {

using Turn = Roster::Turn;

Result<ChunkKey> key_in(const pb::PlaceRequest& request) {
  if (request.chunk() >= max_file_size / chunk_size || request.block() >= blocks_per_chunk) {
    return fail(EINVAL, "a primary names a place past the largest file");
  }
  return ChunkKey{.data = {.group = GroupId{request.to().group()}, .id = DataId{request.data_id()}},
                  .index = request.chunk()};
}

pb::FollowerReply reply_for(const Turn& turn) {
  pb::FollowerReply reply;
  *reply.mutable_mark() = mark_of(turn.group, turn.target, turn.store->journal().mark());
  reply.set_full(turn.store->free_bytes() == 0);
  return reply;
}

// The primary may not have heard of a delete that an earlier one passed on.
template <class T>
Status unless_deleted(const Result<T>& result) {
  return result || result.failed_with(ESTALE) ? Status() : fail(result.error());
}

// We may have a write that the primary never got. Its blocks would then erase that write and leave
// our receipt, and a resend to us would be taken for done.
bool has_diverged(const Chunk& ours, const pb::PutImageRequest& request) {
  const bool oldest_goes = ours.receipts.size() == Chunk::max_receipts;
  const auto is_unknown = [&request](const Receipt& receipt) {
    return std::ranges::count(request.known_requests(), receipt.request) == 0;
  };
  return std::ranges::any_of(std::span(ours.receipts).subspan(oldest_goes ? 1 : 0), is_unknown);
}

}  // namespace

FollowerService::FollowerService(Roster& roster, const Settings& settings)
    : roster_(roster),
      buffers_(roster.cluster().endpoint().transport(), Access::local, settings.storage_buffers,
               settings.deadline) {
  Endpoint& endpoint = roster.cluster().endpoint();
  endpoint.serve(method::put_image, this, &FollowerService::put_image);
  endpoint.serve(method::follow_group, this, &FollowerService::follow_group);
  endpoint.serve(method::list_copy, this, &FollowerService::list_copy);
  endpoint.serve(method::list_chunks, this, &FollowerService::list_chunks);
  endpoint.serve(method::check_chunk, this, &FollowerService::check_chunk);
  endpoint.serve(method::read_block, this, &FollowerService::read_block);
}

Task<Result<pb::FollowerReply>> FollowerService::put_image(Caller caller,
                                                           pb::PutImageRequest request) {
  WEFT_CO_ASSIGN(ChunkStore::Image image, decode(request));
  Scheduler::Ticket ticket(roster_.schedulers().of(TargetId{request.to().target()}),
                           caller.requester, Scheduler::Work::copy);
  BufferQuota::Loan loan(buffers_, caller.node, ticket.flow());
  WEFT_CO_ASSIGN(const Buffer* buffer, co_await loan.take());
  image.memory = buffer->first(image.size());
  if (request.has_buffer() && !image.memory.empty()) {
    const RemoteBuffer source{.address = request.buffer().address(), .key = request.buffer().key()};
    Transport& transport = roster_.cluster().endpoint().transport();
    WEFT_CO_TRY(co_await loan.transfer(
        transport.pull(caller.address, source, image.memory, buffer->region())));
  } else {
    request.payload().copy(image.memory.data(), image.memory.size());
  }

  co_await ticket.granted(image.memory.size());
  WEFT_CO_ASSIGN(const Turn turn, co_await roster_.follow(request.to()));
  if (image.request && !request.known_requests().empty()) {
    WEFT_CO_ASSIGN(const Chunk* ours, turn.store->index().chunk(image.key));
    if (has_diverged(*ours, request)) {
      pb::FollowerReply reply = reply_for(turn);
      reply.set_diverged(true);
      co_return reply;
    }
  }
  turn.store->expect_reuse(buffer->first(Buffer::capacity));
  WEFT_CO_TRY(unless_deleted(co_await turn.store->put_image(std::move(image))));
  co_return reply_for(turn);
}

Task<Result<pb::FollowerReply>> FollowerService::follow_group(Caller /*caller*/,
                                                              pb::FollowRequest request) {
  WEFT_CO_ASSIGN(const Turn turn, co_await roster_.follow(request.to()));
  if (request.has_cuts()) {
    WEFT_CO_TRY(unless_deleted(turn.store->put_cuts({turn.group, DataId{request.data_id()}},
                                                    CutHistory::decode(request.cuts()))));
  }
  std::vector<DataKey> deleted;
  for (const uint64_t id : request.deleted()) deleted.push_back({turn.group, DataId{id}});
  const auto wanted = std::bind_front(&Turn::is_current, &turn);
  if (!deleted.empty()) WEFT_CO_TRY(co_await turn.store->remove(std::move(deleted), wanted));

  std::vector<SessionId> fenced;
  for (const uint64_t session : request.fenced()) {
    if (session != 0) fenced.push_back(SessionId{session});
  }
  if (!fenced.empty()) WEFT_CO_TRY(co_await turn.store->fence(std::move(fenced)));
  if (request.sync()) WEFT_CO_TRY(co_await turn.store->sync());
  co_return reply_for(turn);
}

Task<Result<pb::DataList>> FollowerService::list_copy(Caller /*caller*/, pb::PlaceRequest request) {
  WEFT_CO_ASSIGN(const Turn turn, co_await roster_.follow(request.to()));
  co_return list_data(*turn.store, {turn.group, DataId{request.data_id()}});
}

Task<Result<pb::ChunkList>> FollowerService::list_chunks(Caller /*caller*/,
                                                         pb::PlaceRequest request) {
  WEFT_CO_ASSIGN(const ChunkKey from, key_in(request));
  WEFT_CO_ASSIGN(const Turn turn, co_await roster_.follow(request.to()));
  WEFT_CO_ASSIGN(pb::ChunkList list, weft::list_chunks(*turn.store, from, request.end_chunk()));
  *list.mutable_mark() = mark_of(turn.group, turn.target, turn.store->journal().mark());
  co_return list;
}

Task<Result<pb::ChunkCheck>> FollowerService::check_chunk(Caller caller, pb::PlaceRequest request) {
  WEFT_CO_ASSIGN(const ChunkKey key, key_in(request));
  BufferQuota::Loan loan(buffers_, caller.node);
  WEFT_CO_ASSIGN(const Buffer* buffer, co_await loan.take());
  WEFT_CO_ASSIGN(const Turn turn, co_await roster_.follow(request.to()));

  pb::ChunkCheck check;
  auto image = co_await turn.store->take_image(key, buffer->first(chunk_size));
  WEFT_CO_TRY(unless_deleted(image));
  WEFT_CO_ASSIGN(const Chunk* chunk, turn.store->index().chunk(key));
  check.set_digest(chunk->digest(key.index));
  if (!image) co_return check;
  check.set_checked_bytes(image->checksums.size() * block_size);
  for (const auto& [block, stored] : image->verify()) check.add_corrupt_blocks(block);
  co_return check;
}

Task<Result<pb::BlockBytes>> FollowerService::read_block(Caller /*caller*/,
                                                         pb::PlaceRequest request) {
  WEFT_CO_ASSIGN(const ChunkKey key, key_in(request));
  WEFT_CO_ASSIGN(const Turn turn, co_await roster_.follow(request.to()));
  const uint64_t offset = (key.index * chunk_size) + (request.block() * block_size);
  pb::BlockBytes reply;
  reply.set_bytes((co_await turn.store->read_block(key.data, offset)).value_or(""));
  co_return reply;
}

}  // namespace weft
