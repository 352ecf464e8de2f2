#include "meta/transaction/leader.h"

#include "common/kv/numbered.h"
#include "meta/peer_methods.h"
#include "meta/shard.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

constexpr size_t piece_size = 48 * kib;
constexpr Duration longest_backoff = 20ms;
constexpr Duration retry_interval = 1s;

// The client need not wait longer for a participant: its readers wait for the verdict instead.
constexpr Duration commit_timeout = 2s;

pb::Intent intent_of(const Caller& caller, uint64_t token, std::vector<pb::Change>& changes) {
  pb::Intent intent;
  intent.set_session(raw(caller.session));
  intent.set_token(token);
  for (pb::Change& change : changes) *intent.add_changes() = std::move(change);
  return intent;
}

pb::TransactionRequest request_for(uint64_t transaction, bool durable = false) {
  pb::TransactionRequest request;
  request.set_transaction(transaction);
  request.set_durable(durable);
  return request;
}

Task<Result<Plan>> plan_update(InodeId id, const std::function<Status(pb::Inode&, Edit&)>* change) {
  Plan plan;
  plan.claims.add(key::inode(id), Claim::exclusive);
  plan.update = [id, change](Edit& edit) -> Status {
    WEFT_ASSIGN(pb::Inode * inode, edit.inode(id));
    return (*change)(*inode, edit);
  };
  co_return plan;
}

}  // namespace

Status Leader::recover() {
  return scan_numbered<pb::Decision, 1>(shard_.store.records(), make_key(key::decision_tag), "",
                                        [this](std::string_view key, pb::Decision decision) {
                                          recovered_[key_number(key, 0)] = std::move(decision);
                                          return true;
                                        });
}

void Leader::start() {
  for (auto& [transaction, decision] : std::exchange(recovered_, {})) {
    spawn(finish(transaction, std::move(decision)));
  }
}

Task<Result<pb::Outcome>> Leader::mutate(Caller caller, Planner planner) {
  const Instant deadline = shard_.deadline();
  if (caller.node != NodeId{}) {
    WEFT_CO_TRY(co_await shard_.sessions.await_reclaim_of(caller.session, deadline));
    // Before any look at who owns the name, so a stored reply need not move when its name does.
    WEFT_CO_ASSIGN(const Session* session, shard_.sessions.live(caller.session));
    const auto stored = session->replies.find(caller.slot);
    if (stored != session->replies.end() && stored->second.request_id() >= caller.request_id) {
      pb::Outcome outcome;
      outcome.set_inode(stored->second.inode());
      outcome.set_incomplete(true);
      co_return outcome;
    }
  }

  for (Duration backoff = 0ms; now() < deadline;
       backoff = std::min<Duration>((2 * backoff) + 100us, longest_backoff)) {
    if (backoff > 0ms) co_await sleep_for(Duration(random_u64() % backoff.count()));
    Result<Plan> plan = co_await planner();
    if (plan.failed_with(EAGAIN)) continue;
    if (!plan) co_return fail(plan.error());

    Result<pb::Outcome> outcome = co_await run(caller, *std::move(plan), deadline);
    if (outcome.failed_with(EAGAIN)) continue;
    if (outcome && shard_.settings.meta_sync == SyncMode::always) {
      WEFT_CO_TRY(co_await shard_.store.sync());
    }
    co_return outcome;
  }
  co_return fail(ETIMEDOUT, "other operations kept shard {} from this one", raw(shard_.id));
}

Task<Result<pb::Outcome>> Leader::update(Caller caller, InodeId inode,
                                         std::function<Status(pb::Inode&, Edit&)> change) {
  co_return co_await mutate(std::move(caller), std::bind_front(plan_update, inode, &change));
}

Task<Result<pb::Outcome>> Leader::run(const Caller& caller, Plan plan, Instant deadline) {
  co_await shard_.sessions.await_old_leases();
  if (shard_.pause.in_force()) co_await shard_.pause.wait();
  std::vector<pb::Change>& own = plan.changes[shard_.id];
  if (plan.changes.size() > 1) co_return co_await run_across(caller, std::move(plan), deadline);

  Part part(shard_, intent_of(caller, plan.token, own), std::move(plan.claims),
            std::move(plan.update));
  WEFT_CO_TRY(co_await part.prepare(Part::Commit::at_once, deadline, std::move(plan.held)));
  if (shard_.pause.in_force()) co_return fail(EAGAIN);  // What was prepared cannot wait.
  pb::Outcome outcome;
  outcome.set_inode(raw(plan.made));
  WEFT_CO_TRY(commit_own(part, caller, {}, outcome));
  co_return outcome;
}

Task<Result<pb::Outcome>> Leader::run_across(const Caller& caller, Plan plan, Instant deadline) {
  WEFT_CO_ASSIGN(const uint64_t transaction, shard_.store.mint(shard_.id));
  undecided_.insert(transaction);
  Part own(shard_, intent_of(caller, plan.token, plan.changes[shard_.id]), std::move(plan.claims),
           std::move(plan.update));
  pb::Decision decision;
  Status status;
  for (auto& [participant, changes] : plan.changes) {
    if (participant == shard_.id) {
      status = co_await own.prepare(Part::Commit::later, deadline, std::move(plan.held));
    } else {
      decision.add_participants(raw(participant));
      status = co_await prepare_at(participant, transaction, intent_of(caller, plan.token, changes),
                                   deadline);
    }
    if (!status) break;
  }

  pb::Outcome outcome;
  outcome.set_inode(raw(plan.made));
  if (status) {
    co_await shard_.pause.wait();
    Batch record;
    record.put(make_key(key::decision_tag, transaction), decision.SerializeAsString());
    status = commit_own(own, caller, std::move(record), outcome);
  }
  if (!status) {
    undecided_.erase(transaction);
    for (const uint32_t other : decision.participants())
      spawn(abort_at(ShardId{other}, transaction));
    co_return fail(status.error());
  }

  status = co_await shard_.store.sync();
  if (status) {
    undecided_.erase(transaction);
    TaskGroup commits;
    for (const uint32_t other : decision.participants()) {
      commits.start(commit_at(ShardId{other}, transaction, &outcome));
    }
    if (!co_await commits.join()) outcome.set_incomplete(true);
  }
  spawn(finish(transaction, std::move(decision)));
  if (!status) co_return fail(EIO, "{}", status.error().message());
  co_return outcome;
}

Status Leader::commit_own(Part& part, const Caller& caller, Batch extra, pb::Outcome& outcome) {
  if (caller.node == NodeId{}) return part.commit(std::move(extra), outcome);

  WEFT_ASSIGN(Session * session, shard_.sessions.live(caller.session));
  pb::StoredReply& stored = session->replies[caller.slot];
  if (stored.request_id() > caller.request_id) return fail(ETIMEDOUT, "the client has given up");
  pb::StoredReply reply;
  reply.set_request_id(caller.request_id);
  reply.set_inode(outcome.inode());
  extra.put(make_key(key::reply_tag, caller.session, caller.slot), reply.SerializeAsString());
  WEFT_TRY(part.commit(std::move(extra), outcome));
  part.take_holds();
  stored = std::move(reply);
  return {};
}

Task<Status> Leader::prepare_at(ShardId participant, uint64_t transaction, pb::Intent intent,
                                Instant deadline) {
  pb::PrepareRequest request;
  request.set_transaction(transaction);
  request.mutable_intent()->set_session(intent.session());
  request.mutable_intent()->set_token(intent.token());
  for (int next = 0; !request.last(); request.set_piece(request.piece() + 1)) {
    auto& changes = *request.mutable_intent()->mutable_changes();
    changes.Clear();
    for (size_t size = 0; next < intent.changes_size(); ++next) {
      size += intent.changes(next).ByteSizeLong();
      if (size > piece_size && !changes.empty()) break;
      *changes.Add() = std::move(*intent.mutable_changes(next));
    }
    request.set_last(next == intent.changes_size());
    WEFT_CO_TRY(co_await shard_.cluster.call(method::prepare, participant, request,
                                             {.timeout = deadline - now()}));
  }
  co_return {};
}

Task<Status> Leader::commit_at(ShardId participant, uint64_t transaction, pb::Outcome* outcome) {
  WEFT_CO_ASSIGN(const pb::Outcome theirs,
                 co_await shard_.cluster.call(method::commit, participant, request_for(transaction),
                                              {.timeout = commit_timeout}));
  outcome->MergeFrom(theirs);
  co_return {};
}

Task<> Leader::abort_at(ShardId participant, uint64_t transaction) {
  // Only to free its locks sooner: a participant that hears nothing asks.
  std::ignore = co_await shard_.cluster.call(method::abort, participant, request_for(transaction),
                                             {.timeout = commit_timeout});
}

// The decision must outlive every participant's doubt, power cuts included.
Task<> Leader::finish(uint64_t transaction, pb::Decision decision) {
  do {
    co_await sleep_for(retry_interval);  // Also lets many transactions share the syncs.
  } while (!co_await commit_durably(transaction, decision));
}

Task<Status> Leader::commit_durably(uint64_t transaction, const pb::Decision& decision) {
  if (undecided_.contains(transaction)) WEFT_CO_TRY(co_await shard_.store.sync());
  undecided_.erase(transaction);
  for (const uint32_t participant : decision.participants()) {
    WEFT_CO_TRY(co_await shard_.cluster.call(method::commit, ShardId{participant},
                                             request_for(transaction, true)));
  }
  co_await shard_.pause.wait();
  Batch batch;
  batch.erase(make_key(key::decision_tag, transaction));
  co_return shard_.store.append(std::move(batch));
}

Task<Result<pb::VerdictReply>> Leader::get_verdict(Caller /*caller*/,
                                                   pb::TransactionRequest request) {
  pb::VerdictReply reply;
  if (undecided_.contains(request.transaction())) co_return reply;
  WEFT_CO_ASSIGN(const auto decision,
                 shard_.store.records().get(make_key(key::decision_tag, request.transaction())));
  reply.set_verdict(decision ? pb::VerdictReply::COMMITTED : pb::VerdictReply::ABORTED);
  co_return reply;
}

}  // namespace weft::meta
