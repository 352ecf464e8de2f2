#pragma once

#include <map>
#include <set>

#include "meta/transaction/part.h"

namespace weft::meta {

// What a mutation will do, worked out from a view that may be stale by the time it runs.
struct Plan {
  void add(ShardId shard, pb::Change change) { changes[shard].push_back(std::move(change)); }

  std::map<ShardId, std::vector<pb::Change>> changes;

  // Work on the leading shard besides its changes.
  Claims claims;
  Part::Update update;
  std::unique_ptr<KeyLocks::Guard> held;  // Instead of the claims, if the planner has them.

  InodeId made{};
  uint64_t token = 0;
};

// Runs mutations that start on this shard. One that stays here is a single batch. One that does
// not is a two-phase commit, in which a transaction that the leader does not know has aborted.
class Leader : Pinned {
 public:
  using Planner = std::function<Task<Result<Plan>>()>;

  explicit Leader(Shard& shard) : shard_(shard) {}

  Status recover();
  void start();

  // Runs a client's mutation once, planning again for as long as others get in its way.
  Task<Result<pb::Outcome>> mutate(Caller caller, Planner planner);

  // A mutation of one inode that is homed here.
  Task<Result<pb::Outcome>> update(Caller caller, InodeId inode,
                                   std::function<Status(pb::Inode&, Edit&)> change);

  // One attempt, which fails with EAGAIN if the plan is stale. The shard's own work has no caller.
  Task<Result<pb::Outcome>> run(const Caller& caller, Plan plan, Instant deadline);

  Task<Result<pb::VerdictReply>> get_verdict(Caller caller, pb::TransactionRequest request);

  // Has these participants commit and sync, and then forgets the decision.
  Task<Status> commit_durably(uint64_t transaction, const pb::Decision& decision);

 private:
  Task<Result<pb::Outcome>> run_across(const Caller& caller, Plan plan, Instant deadline);
  Task<Status> prepare_at(ShardId participant, uint64_t transaction, pb::Intent intent,
                          Instant deadline);
  Task<Status> commit_at(ShardId participant, uint64_t transaction, pb::Outcome* outcome);
  Task<> abort_at(ShardId participant, uint64_t transaction);
  Task<> finish(uint64_t transaction, pb::Decision decision);
  Status commit_own(Part& part, const Caller& caller, Batch extra, pb::Outcome& outcome);

  Shard& shard_;
  std::set<uint64_t> undecided_;
  std::map<uint64_t, pb::Decision> recovered_;
};

}  // namespace weft::meta
