// A client's changes and its syncs, as far as the group's primary.

#include <algorithm>
#include <array>
#include <cstring>

#include "common/layout/checksum.h"
#include "server/service/request_parts.h"

namespace weft {
namespace {

// What is asked counts too, so that a sender that reuses an id never has a change dropped.
template <class Request>
ChunkStore::Origin origin_of(const Caller& caller, const Request& request, uint64_t contents) {
  // A serial is random, and holds even if the sender has since taken another endpoint.
  const bool serial = request.serial() != 0;
  const std::array<uint64_t, 6> parts{serial ? 0 : raw(caller.node),
                                      raw(caller.session),
                                      serial ? request.serial() : caller.request_id,
                                      request.offset(),
                                      request.length(),
                                      contents};
  return {.session = caller.session, .request = digest_of(parts)};
}

size_t bytes_in(const pb::WriteRequest& request) {
  size_t bytes = request.length();
  for (const auto& range : request.more()) bytes += range.length();
  return bytes;
}

// The ranges have arrived end to end. This moves each but the first up to blocks of its own, last
// first, so that none lands on one that has yet to move.
void spread_ranges(const pb::WriteRequest& request, std::span<char> memory) {
  size_t packed = (request.offset() % block_size) + bytes_in(request);
  size_t blocks = request.checksums_size();
  for (int i = request.more_size() - 1; i >= 0; --i) {
    const pb::WriteRequest::Range& range = request.more(i);
    packed -= range.length();
    blocks -= blocks_touched(range.offset(), range.length());
    std::memmove(&memory[(blocks * block_size) + (range.offset() % block_size)], &memory[packed],
                 range.length());
  }
}

}  // namespace

Task<Result<pb::WriteReply>> StorageService::write(Caller caller, pb::WriteRequest request) {
  WEFT_CO_TRY(check_access(caller, request.data(), Use::writing));
  WEFT_CO_TRY(check_request(request));

  // The bytes land where they lie in their blocks, so the disk can take them without a copy.
  const size_t skipped = request.offset() % block_size;
  const size_t size = request.checksums_size() * block_size;
  Scheduler::Ticket ticket(roster_.schedulers().of(request.data()), caller.requester,
                           Scheduler::Work::write);
  // Followers get these in a message too, so many ranges with a block each take a buffer.
  if (!request.has_buffer() && size <= 2 * max_payload_size) {
    caller.time->queued += co_await ticket.granted(size);
    const Semaphore::Permit permit = co_await wait_in_queue(small_transfers_, *caller.time);
    const AlignedBytes memory(size);
    std::ranges::copy(request.payload(), &memory.span()[skipped]);
    co_return co_await store_bytes(caller, request, memory.span(), nullptr, ticket);
  }

  // Taking the buffer first is the back-pressure: no bytes move until there is room for them.
  BufferQuota::Loan loan(buffers_, caller.node, ticket.flow(), caller.time);
  WEFT_CO_ASSIGN(const Buffer* buffer, co_await loan.take());
  const std::span<char> memory = buffer->first(size);
  if (request.has_buffer()) {
    WEFT_CO_TRY(co_await loan.transfer(transport_.pull(caller.address, remote_of(request.buffer()),
                                                       memory.subspan(skipped, bytes_in(request)),
                                                       buffer->region())));
  } else {
    std::ranges::copy(request.payload(), &memory[skipped]);
  }
  caller.time->queued += co_await ticket.granted(size);
  co_return co_await store_bytes(caller, request, memory, buffer, ticket);
}

Task<Result<pb::WriteReply>> StorageService::store_bytes(const Caller& caller,
                                                         const pb::WriteRequest& request,
                                                         std::span<char> memory,
                                                         const Buffer* buffer,
                                                         Scheduler::Ticket& ticket) {
  WEFT_CO_ASSIGN(Turn turn, co_await lead(request.data()));
  turn.requester = caller.requester;
  WEFT_CO_TRY(accept(caller, turn));
  if (buffer != nullptr) turn.store->expect_reuse(buffer->first(Buffer::capacity));
  spread_ranges(request, memory);
  ChunkStore::Write write{.ref = ref_of(request.data()),
                          .offset = request.offset(),
                          .length = request.length(),
                          .memory = memory,
                          .checksums = {request.checksums().begin(), request.checksums().end()}};
  for (const auto& range : request.more())
    write.more.push_back({.start = range.offset(), .length = range.length()});
  write.origin = origin_of(caller, request, digest_of(write.checksums));
  auto written = co_await primary_.write(turn, std::move(write), buffer, ticket);
  if (written) traffic_[turn.target].written_bytes += bytes_in(request);
  co_return written;
}

Task<Result<pb::WriteReply>> StorageService::punch(Caller caller, pb::PunchRequest request) {
  WEFT_CO_TRY(check_access(caller, request.data(), Use::writing));
  WEFT_CO_TRY(check_request(request));
  WEFT_CO_ASSIGN(const Turn turn, co_await lead(request.data()));
  WEFT_CO_TRY(accept(caller, turn));
  co_return co_await primary_.punch(turn, ref_of(request.data()), origin_of(caller, request, 0),
                                    request.offset(), request.length());
}

Task<Result<pb::Empty>> StorageService::sync_group(Caller caller, pb::SyncGroupRequest request) {
  WEFT_CO_TRY(check_request(request));
  WEFT_CO_ASSIGN(const Turn turn,
                 co_await roster_.lead(GroupId{request.group()}, request.map_version()));
  WEFT_CO_TRY(accept(caller, turn));
  WEFT_CO_TRY(co_await primary_.sync(turn, request.marks()));
  co_return pb::Empty();
}

// The request is this target's from here on, unless its group is lost.
Status StorageService::accept(const Caller& caller, const Turn& turn) {
  caller.time->target = turn.target;
  return roster_.check_not_lost(turn.group);
}

}  // namespace weft
