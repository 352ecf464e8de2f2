// A client's reads: the stored blocks go out with their stored checksums, for the client to verify.

#include "common/layout/checksum.h"
#include "server/service/request_parts.h"
#include "server/service/wanted_ranges.h"

namespace weft {
namespace {

pb::ReadReply reply_for(const std::vector<uint64_t>& checksums) {
  pb::ReadReply reply;
  reply.mutable_checksums()->Add(checksums.begin(), checksums.end());
  return reply;
}

}  // namespace

Task<Result<pb::ReadReply>> StorageService::read_small(Caller caller, pb::ReadRequest request) {
  WEFT_CO_TRY(check_access(caller, request.data(), Use::reading));
  WEFT_CO_TRY(check_request(request, ReadInto::reply));
  Scheduler::Ticket ticket = ticket_to_read(caller, request.data());
  caller.time->queued += co_await ticket.granted(request.length());
  const Semaphore::Permit permit = co_await wait_in_queue(small_transfers_, *caller.time);
  WEFT_CO_ASSIGN(const auto source, co_await source_of(request.data()));
  caller.time->target = source.target;
  const AlignedBytes memory(request.length());
  WEFT_CO_ASSIGN(const auto checksums,
                 co_await read_blocks(source, request.data(), request.offset(), memory.span()));
  pb::ReadReply reply = reply_for(checksums);
  reply.set_payload(memory.span().data(), request.length());
  co_return reply;
}

Task<Result<pb::ReadReply>> StorageService::read(Caller caller, pb::ReadRequest request) {
  if (!request.has_buffer()) co_return co_await read_small(std::move(caller), std::move(request));
  WEFT_CO_TRY(check_access(caller, request.data(), Use::reading));
  WEFT_CO_TRY(check_request(request, ReadInto::buffer));

  Scheduler::Ticket ticket = ticket_to_read(caller, request.data());
  BufferQuota::Loan loan(buffers_, caller.node, ticket.flow(), caller.time);
  WEFT_CO_ASSIGN(const Buffer* buffer, co_await loan.take());
  caller.time->queued += co_await ticket.granted(request.length());
  WEFT_CO_ASSIGN(const auto source, co_await source_of(request.data()));
  caller.time->target = source.target;
  source.store->expect_reuse(buffer->first(Buffer::capacity));
  const std::span<char> memory = buffer->first(request.length());
  WEFT_CO_ASSIGN(const auto checksums,
                 co_await read_blocks(source, request.data(), request.offset(), memory));
  ticket.end();
  WEFT_CO_TRY(co_await loan.transfer(
      transport_.push(caller.address, memory, buffer->region(), remote_of(request.buffer()))));
  co_return reply_for(checksums);
}

Task<Result<pb::ReadReply>> StorageService::read_ranges(ReadInto destination, Caller caller,
                                                        pb::ReadRangesRequest request) {
  WEFT_CO_TRY(check_access(caller, request.data(), Use::reading));
  WEFT_CO_TRY(check_request(request, destination));

  Scheduler::Ticket ticket = ticket_to_read(caller, request.data());
  BufferQuota::Loan loan(buffers_, caller.node, ticket.flow(), caller.time);
  WEFT_CO_ASSIGN(const Buffer* buffer, co_await loan.take());
  const WantedRanges wanted(request, buffer->first(chunk_size));
  uint64_t size = 0;
  for (const auto& [offset, memory] : wanted.reads()) size += memory.size();
  caller.time->queued += co_await ticket.granted(size);
  WEFT_CO_ASSIGN(const auto source, co_await source_of(request.data()));
  caller.time->target = source.target;
  std::vector<Task<Result<std::vector<uint64_t>>>> reads;
  for (const auto& [offset, memory] : wanted.reads()) {
    reads.push_back(read_blocks(source, request.data(), offset, memory));
  }
  WEFT_CO_ASSIGN(const auto stored, co_await gather(std::move(reads)));
  ticket.end();
  if (const auto corrupt = wanted.find_corruption(stored)) {
    co_return fail(EBADMSG, "the block at byte {} is corrupt on target {}", *corrupt,
                   raw(source.target));
  }

  const std::string_view bytes = wanted.pack();
  std::vector<uint64_t> checksums(blocks_touched(0, bytes.size()));
  checksum_blocks(0, bytes, checksums);
  pb::ReadReply reply = reply_for(checksums);
  if (destination == ReadInto::reply) {
    reply.set_payload(bytes.data(), bytes.size());
  } else {
    WEFT_CO_TRY(co_await loan.transfer(
        transport_.push(caller.address, bytes, buffer->region(), remote_of(request.buffer()))));
  }
  co_return reply;
}

Task<Result<pb::MapDataReply>> StorageService::map_data(Caller caller, pb::MapDataRequest request) {
  WEFT_CO_TRY(check_access(caller, request.data(), Use::reading));
  WEFT_CO_TRY(check_request(request));
  WEFT_CO_ASSIGN(const auto source, co_await source_of(request.data()));
  caller.time->target = source.target;
  WEFT_CO_ASSIGN(const auto allocated,
                 co_await source.store->map(ref_of(request.data()), request.offset()));
  // That took several turns, in which the group may have moved on and been freed here.
  const GroupId group{request.data().group()};
  WEFT_CO_TRY(co_await roster_.read(group, 0, source.target));
  WEFT_CO_TRY(roster_.check_not_lost(group));
  pb::MapDataReply reply;
  for (const Range& range : allocated.ranges) {
    pb::MapDataReply::Range& listed = *reply.add_ranges();
    listed.set_start(range.start);
    listed.set_end(range.end());
  }
  reply.set_more(allocated.more);
  co_return reply;
}

// Only a reader that has other copies to turn to names its target.
Scheduler::Ticket StorageService::ticket_to_read(const Caller& caller, const pb::DataRef& data) {
  return {roster_.schedulers().of(data), caller.requester,
          data.has_target() ? Scheduler::Work::hasty_read : Scheduler::Work::read};
}

Task<Result<Roster::Source>> StorageService::source_of(const pb::DataRef& data) {
  const auto member = data.has_target() ? std::optional(TargetId{data.target()}) : std::nullopt;
  return roster_.read(GroupId{data.group()}, data.map_version(), member);
}

Task<Result<std::vector<uint64_t>>> StorageService::read_blocks(Roster::Source source,
                                                                const pb::DataRef& data,
                                                                uint64_t offset,
                                                                std::span<char> into) {
  WEFT_CO_TRY(roster_.check_not_lost(GroupId{data.group()}));
  auto checksums = co_await source.store->read(ref_of(data), offset, into);
  if (!checksums)
    co_return roster_.read_failed(GroupId{data.group()}, source.target, checksums.error());
  traffic_[source.target].read_bytes += into.size();
  co_return checksums;
}

}  // namespace weft
