#include "server/replication/primary.h"

#include "common/runtime/fault_points.h"
#include "server/replication/listings.h"

namespace weft {
namespace {

using Turn = Roster::Turn;
using Written = ChunkStore::Written;

void add_own(const Turn& turn, const ChunkStore::Written& written, pb::WriteReply& reply) {
  add_mark(*reply.mutable_marks(), mark_of(turn.group, turn.target, written.mark));
  reply.set_added_bytes(reply.added_bytes() + written.added_bytes);
}

// Null if the map does not remember that incarnation's end.
const pb::Ending* ending_of(const ClusterMap& map, const pb::WriteMark& mark) {
  const auto target = map.targets().find(TargetId{mark.target()});
  if (target == map.targets().end()) return nullptr;
  const auto ending =
      std::ranges::find(target->second.endings, mark.incarnation(), &pb::Ending::incarnation);
  return ending == target->second.endings.end() ? nullptr : &*ending;
}

}  // namespace

class Primary::Change : Pinned {
 public:
  Change(Primary& primary, SessionId session)
      : primary_(primary), entry_(primary.changing_.insert(session)) {}
  ~Change() {
    primary_.changing_.erase(entry_);
    primary_.changed_.wake_all();
  }

 private:
  Primary& primary_;
  std::multiset<SessionId>::iterator entry_;
};

Task<> Primary::await_changes_of(SessionId session) {
  while (changing_.contains(session)) co_await changed_.wait();
}

// After a change that we have, and cannot pass on, the members would differ for good.
Task<Status> Primary::catch_up(const Turn& turn, DataKey data, Copier::Chunks chunks,
                               Marks& marks) {
  const Status equal = co_await copier_.equalize(turn, data, chunks, marks);
  if (!equal) co_return roster_.step_aside(turn, equal.error());
  co_return {};
}

Task<Result<pb::WriteReply>> Primary::write(const Turn& turn, ChunkStore::Write write,
                                            const Buffer* buffer, Scheduler::Ticket& ticket) {
  pb::WriteReply reply;
  if (turn.followers.empty()) {
    WEFT_CO_ASSIGN(const Written written, co_await turn.store->write(std::move(write)));
    add_own(turn, written, reply);
    co_return reply;
  }

  WEFT_CO_TRY(co_await copier_.check_room(turn));
  const auto chunk = Copier::Chunks::touched(write.offset, 1);
  Copier::Lock lock(copier_, write.ref.data, chunk);
  co_await lock.granted();
  const Change change(*this, write.origin.session);
  const Result<Written> written = co_await write_or_repair(turn, write);
  ticket.end();
  if (written.failed_with(EIO)) co_return roster_.step_aside(turn, written.error());
  if (!written) co_return fail(written.error());

  if (written->repeated) {
    // It may have reached any of the followers, and been overwritten since.
    WEFT_CO_TRY(co_await catch_up(turn, write.ref.data, chunk, *reply.mutable_marks()));
  } else if (!written->stored.runs.empty()) {
    // As whole blocks, so that a follower neither merges nor clips, and is equal whatever it had.
    TaskGroup sends;
    for (const TargetId follower : turn.followers) {
      sends.start(copier_.send(turn, follower, written->stored, buffer, *reply.mutable_marks()));
    }
    WEFT_CO_TRY(co_await sends.join());
  }
  add_own(turn, *written, reply);
  co_return reply;
}

// A write to part of a block needs the rest of it, which may be corrupt.
Task<Result<Written>> Primary::write_or_repair(const Turn& turn, const ChunkStore::Write& write) {
  Result<Written> written = co_await turn.store->write(write);
  if (!written.failed_with(EIO)) co_return written;
  const auto loaded = co_await copier_.load(turn, {write.ref.data, write.offset / chunk_size});
  if (!loaded || loaded->was_corrupt.empty()) co_return written;
  co_return co_await turn.store->write(write);
}

Task<Result<pb::WriteReply>> Primary::punch(const Turn& turn, ChunkStore::Ref ref,
                                            ChunkStore::Origin origin, uint64_t offset,
                                            uint64_t length) {
  const auto chunks = Copier::Chunks::touched(offset, length);
  Copier::Lock lock(copier_, ref.data, chunks);
  co_await lock.granted();
  const Change change(*this, origin.session);
  const auto written = co_await turn.store->punch(ref, origin, offset, length);
  if (written.failed_with(EIO)) co_return roster_.step_aside(turn, written.error());

  pb::WriteReply reply;
  WEFT_CO_TRY(co_await catch_up(turn, ref.data, chunks, *reply.mutable_marks()));
  if (!written) co_return fail(written.error());
  add_own(turn, *written, reply);
  co_return reply;
}

Task<Result<uint64_t>> Primary::cut(const Turn& turn, ChunkStore::Ref ref, uint64_t size) {
  const Copier::Chunks chunks{.first = std::min(size, max_file_size - 1) / chunk_size};
  Copier::Lock lock(copier_, ref.data, chunks);
  co_await lock.granted();
  // A cut keeps a corrupt last block corrupt, so it is mended first.
  if (!turn.followers.empty() && size % block_size != 0)
    std::ignore = co_await copier_.load(turn, {ref.data, chunks.first});
  const Result<uint64_t> allocated = co_await turn.store->cut(ref, size);
  if (allocated.failed_with(EIO)) co_return roster_.step_aside(turn, allocated.error());

  Marks marks;
  for (const TargetId follower : turn.followers)
    WEFT_CO_TRY(co_await copier_.copy_cuts(turn, follower, ref.data));
  WEFT_CO_TRY(co_await catch_up(turn, ref.data, chunks, marks));
  pb::FollowRequest request;
  request.set_sync(true);
  WEFT_CO_TRY(co_await tell_all(turn, request));
  co_return allocated;
}

// It needs no lock: a tombstone wins over every other change, on each holder.
Task<Status> Primary::remove(const Turn& turn, std::vector<DataKey> keys) {
  pb::FollowRequest request;
  for (const DataKey key : keys) request.add_deleted(raw(key.id));
  const auto wanted = std::bind_front(&Turn::is_current, &turn);
  if (const Status removed = co_await turn.store->remove(std::move(keys), wanted); !removed) {
    co_return removed.failed_with(EIO) ? roster_.step_aside(turn, removed.error())
                                       : fail(removed.error());
  }
  co_return co_await tell_all(turn, request);
}

Task<Status> Primary::tell_all(const Turn& turn, const pb::FollowRequest& request) {
  const auto work = request.deleted().empty() ? Roster::Work::brief : Roster::Work::lengthy;
  TaskGroup calls;
  for (const TargetId follower : turn.followers) {
    calls.start(status_of(roster_.call(turn, follower, method::follow_group, request, work)));
  }
  co_return co_await calls.join();
}

Task<Status> Primary::sync(const Turn& turn, const Marks& marks) {
  const ClusterMap& map = roster_.cluster().map();
  std::vector<Mark> own;
  std::optional<uint32_t> loser;
  for (const pb::WriteMark& mark : marks) {
    const pb::Ending* ending = ending_of(map, mark);
    if (ending == nullptr) {
      if (TargetId{mark.target()} == turn.target)
        own.push_back({mark.incarnation(), mark.sequence()});
    } else if (mark.sequence() <= ending->survived()) {
      continue;
    } else if (ending->state() == pb::Ending::FINAL) {
      reached(FaultPoint::lost_write_reported);
      loser = mark.target();
    } else if (lists(map.copies_of(turn.group)->restarted(), mark.target())) {
      reached(FaultPoint::lossy_member_dropped);
      // It must not be promoted without a write that we are about to call durable.
      co_return roster_.drop(turn, TargetId{mark.target()}, {.code = EREMCHG, .cause = {}});
    }
  }

  pb::FollowRequest request;
  request.set_sync(true);
  TaskGroup followers;
  followers.start(tell_all(turn, request));
  const Status synced = co_await turn.store->sync(std::move(own));
  WEFT_CO_TRY(co_await followers.join());
  if (!synced)
    co_return turn.store->health() ? fail(synced.error())
                                   : roster_.step_aside(turn, synced.error());
  if (!loser) co_return {};
  co_return fail(EIO, "target {} lost writes before they were synced; write the file again",
                 *loser);
}

}  // namespace weft
