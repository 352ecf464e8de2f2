#include "client/core/file/targets.h"

#include "client/core/file/retries.h"
#include "common/layout/data_ref.h"
#include "common/layout/layout.h"
#include "common/proto/storage_methods.h"

namespace weft::client {

Targets::Targets(ClusterView& cluster, Session& session, const Settings& settings,
                 std::function<void()> relieve)
    : cluster_(cluster),
      session_(session),
      deadline_(settings.deadline),
      buffers_(cluster.endpoint().transport(), Access::remote, settings.client_buffers),
      relieve_(std::move(relieve)) {}

Task<Result<BufferRef>> Targets::take_buffer() {
  if (buffers_.available() == 0) relieve_();
  return buffers_.acquire();
}

BufferRef Targets::take_spare_buffer() {
  return buffers_.available() > buffers_.size() / 4 ? buffers_.try_acquire() : nullptr;
}

Transfer Targets::transfer_of(const pb::Inode& inode, Piece piece, SessionId session,
                              BufferRef buffer, Requester requester) const {
  if (requester.job == JobId{}) requester.job = requester_.job;
  requester.priority = std::max(requester.priority, requester_.priority);
  return {.inode = InodeId{inode.id()},
          .data = data_ref(inode, piece.group, cluster_.map()),
          .piece = piece,
          .session = session,
          .buffer = std::move(buffer),
          .requester = requester};
}

Task<Result<pb::WriteReply>> Targets::write(InodeRef inode, std::vector<Piece> pieces,
                                            BufferRef buffer, SessionId session,
                                            Requester requester) {
  const uint64_t serial = random_u64() | 1;
  for (Retries retries(deadline_);;) {
    Transfer transfer = transfer_of(*inode, pieces.front(), session, buffer, requester);
    transfer.serial = serial;
    transfer.more.assign(pieces.begin() + 1, pieces.end());
    auto reply = co_await carriers_.write(std::move(transfer));
    if (reply.failed_with(EKEYEXPIRED)) session_.lose(session);
    if (reply || !co_await retries.after(reply.error().code)) co_return reply;
  }
}

Task<Result<Bytes>> Targets::read(InodeRef inode, Piece piece, BufferRef buffer,
                                  Requester requester) {
  const uint64_t start = round_down(piece.offset, block_size);
  const Piece blocks{piece.group, start, round_up(piece.end(), block_size) - start};
  for (ReadAttempts attempts(cluster_, shunned_, deadline_,
                             data_ref(*inode, piece.group, cluster_.map()), start);
       ;) {
    // Each attempt has a buffer of its own, since an earlier one may yet be written.
    Result<Bytes> bytes = co_await read_blocks(*inode, blocks, attempts.next(),
                                               std::exchange(buffer, nullptr), requester);
    if (bytes) {
      bytes->view = bytes->view.substr(piece.offset - start, piece.length);
      co_return bytes;
    }
    if (!co_await attempts.after(bytes.error().code)) co_return bytes;
  }
}

Task<Result<Bytes>> Targets::read_blocks(const pb::Inode& inode, Piece blocks,
                                         ReadAttempts::Source source, BufferRef buffer,
                                         Requester requester) {
  if (blocks.length <= max_payload_size) {
    buffer = nullptr;
  } else if (!buffer) {
    WEFT_CO_ASSIGN(buffer, co_await take_buffer());
  }
  Transfer transfer = transfer_of(inode, blocks, session_.id(), buffer, requester);
  transfer.source = source;
  WEFT_CO_ASSIGN(std::string payload, co_await carriers_.read(std::move(transfer)));
  // A read keeps its pieces until it has them all. When buffers are short it keeps copies, or reads
  // could wait for each other's buffers in a circle.
  if (buffer && buffers_.available() > 0) {
    co_return Bytes{.view = {buffer->data(), blocks.length}, .owner = buffer};
  }
  if (buffer) payload.assign(buffer->data(), blocks.length);
  const auto copy = std::make_shared<const std::string>(std::move(payload));
  co_return Bytes{.view = *copy, .owner = copy};
}

Task<Result<std::vector<pb::WriteReply>>> Targets::punch(InodeRef inode, uint64_t offset,
                                                         uint64_t length) {
  std::vector<Task<Result<pb::WriteReply>>> punches;
  for (const GroupId group : groups_of(inode->layout(), offset + length)) {
    pb::PunchRequest request;
    *request.mutable_data() = data_ref(*inode, group, cluster_.map());
    request.set_offset(offset);
    request.set_length(length);
    punches.push_back(
        cluster_.call(method::punch, group, std::move(request), {.session = session_.id()}));
  }
  return gather(std::move(punches));
}

Task<Status> Targets::sync(Marks marks) {
  std::map<GroupId, pb::SyncGroupRequest> requests;
  for (const pb::WriteMark& mark : marks) *requests[GroupId{mark.group()}].add_marks() = mark;
  TaskGroup syncs;
  for (auto& [group, request] : requests) {
    request.set_group(raw(group));
    syncs.start(status_of(cluster_.call(method::sync_group, group, std::move(request))));
  }
  co_return co_await syncs.join();
}

Task<Result<std::vector<pb::MapDataReply>>> Targets::map(const pb::Inode& inode, uint64_t offset) {
  std::vector<Task<Result<pb::MapDataReply>>> maps;
  for (const GroupId group : groups_reached(inode)) {
    pb::MapDataRequest request;
    *request.mutable_data() = data_ref(inode, group, cluster_.map());
    request.set_offset(offset);
    maps.push_back(cluster_.call(method::map_data, group, std::move(request)));
  }
  return gather(std::move(maps));
}

Task<Result<uint64_t>> Targets::find_data(InodeRef inode, uint64_t offset) {
  WEFT_CO_ASSIGN(const auto maps, co_await map(*inode, offset));
  uint64_t first = max_file_size;
  for (const pb::MapDataReply& group : maps) {
    if (!group.ranges().empty()) first = std::min(first, group.ranges(0).start());
  }
  co_return std::max(first, offset);
}

Task<Result<uint64_t>> Targets::find_hole(InodeRef inode, uint64_t offset) {
  while (offset < inode->size()) {
    WEFT_CO_ASSIGN(const Allocated next, co_await find_allocated(inode, offset));
    if (!next.ranges.contains(offset)) break;
    offset = next.ranges.at(offset);
    if (offset < next.known_to) break;
  }
  co_return offset;
}

Task<Result<Targets::Allocated>> Targets::find_allocated(InodeRef inode, uint64_t offset) {
  WEFT_CO_ASSIGN(const auto maps, co_await map(*inode, offset));
  Allocated found{.ranges = {}, .known_to = inode->size()};
  std::map<uint64_t, uint64_t> listed;
  for (const pb::MapDataReply& group : maps) {
    for (const auto& range : group.ranges()) listed[range.start()] = range.end();
    if (!group.more()) continue;
    if (group.ranges().empty() || group.ranges().rbegin()->end() <= offset) {
      co_return fail(EPROTO, "a list of allocated ranges does not advance");
    }
    // Past the end of one group's list, a gap need not be a hole.
    found.known_to = std::min(found.known_to, group.ranges().rbegin()->end());
  }
  for (const auto& range : listed) {
    const uint64_t start = std::max(range.first, offset);
    const uint64_t end = std::min(range.second, found.known_to);
    if (start >= end) continue;
    if (!found.ranges.empty() && found.ranges.rbegin()->second >= start) {
      found.ranges.rbegin()->second = std::max(found.ranges.rbegin()->second, end);
    } else {
      found.ranges.emplace(start, end);
    }
  }
  co_return found;
}

}  // namespace weft::client
