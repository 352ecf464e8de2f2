#pragma once

#include "server/replication/copier.h"

namespace weft {

// Changes to the groups that this reactor leads. Each is made here first, then on every follower,
// and only then acknowledged. So a follower has nothing that its primary has not committed.
class Primary : Pinned {
 public:
  using Turn = Roster::Turn;

  Primary(Roster& roster, Copier& copier) : roster_(roster), copier_(copier) {}

  // Its memory lies in the buffer, if there is one. The ticket ends once our drive has it.
  Task<Result<pb::WriteReply>> write(const Turn& turn, ChunkStore::Write write,
                                     const Buffer* buffer, Scheduler::Ticket& ticket);
  Task<Result<pb::WriteReply>> punch(const Turn& turn, ChunkStore::Ref ref,
                                     ChunkStore::Origin origin, uint64_t offset, uint64_t length);
  Task<Result<uint64_t>> cut(const Turn& turn, ChunkStore::Ref ref, uint64_t size);
  Task<Status> remove(const Turn& turn, std::vector<DataKey> keys);
  Task<Status> sync(const Turn& turn, const Marks& marks);

  // Ends once the followers have answered for each change of the session that is under way.
  Task<> await_changes_of(SessionId session);

 private:
  class Change;

  Task<Result<ChunkStore::Written>> write_or_repair(const Turn& turn,
                                                    const ChunkStore::Write& write);
  Task<Status> tell_all(const Turn& turn, const pb::FollowRequest& request);
  Task<Status> catch_up(const Turn& turn, DataKey data, Copier::Chunks chunks, Marks& marks);

  Roster& roster_;
  Copier& copier_;
  std::multiset<SessionId> changing_;
  WaitQueue changed_;
};

}  // namespace weft
