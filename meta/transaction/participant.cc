#include "meta/transaction/participant.h"

#include "common/kv/numbered.h"
#include "common/runtime/log.h"
#include "meta/peer_methods.h"
#include "meta/shard.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

constexpr size_t max_pending = 16384;
constexpr uint32_t max_pieces = 2048;
constexpr Duration ask_interval = 250ms;

// Short, so that waiting prepares never fill the lane that the lock's holder needs.
constexpr Duration lock_timeout = 2s;

}  // namespace

struct Participant::Pending {
  pb::Intent intent;  // While its pieces come in.
  uint32_t pieces = 0;
  std::optional<Part> part;
  bool stored = false;
};

Participant::Participant(Shard& shard) : shard_(shard) {}
Participant::~Participant() = default;

Task<Status> Participant::recover() {
  WEFT_CO_TRY(scan_numbered<pb::Intent, 1>(shard_.store.records(), make_key(key::intent_tag), "",
                                           [this](std::string_view key, pb::Intent intent) {
                                             auto pending = std::make_shared<Pending>();
                                             pending->part.emplace(shard_, std::move(intent));
                                             pending->stored = true;
                                             pending_[key_number(key, 0)] = std::move(pending);
                                             return true;
                                           }));
  // They held their locks together before, and no lease has been granted since, so none waits.
  for (const auto& [transaction, pending] : pending_) {
    Part& part = *pending->part;  // NOLINT(bugprone-unchecked-optional-access)
    WEFT_CO_TRY(co_await part.prepare(Part::Commit::as_promised, now()));
    part.mark_in_doubt();
  }
  co_return {};
}

void Participant::start() {
  for (const auto& [transaction, pending] : pending_) spawn(ask_until_resolved(transaction));
}

Task<Result<pb::Empty>> Participant::prepare(Caller /*caller*/, pb::PrepareRequest request) {
  const uint64_t transaction = request.transaction();
  WEFT_CO_ASSIGN(const auto pending, add_piece(request));
  if (!request.last() || pending->stored) co_return pb::Empty();

  if (const Status vote = co_await this->vote(transaction, *pending); !vote) {
    std::ignore = apply_abort(transaction);
    co_return fail(vote.error());
  }
  co_return pb::Empty();
}

Result<std::shared_ptr<Participant::Pending>> Participant::add_piece(pb::PrepareRequest& request) {
  const uint64_t transaction = request.transaction();
  if (!pending_.contains(transaction)) {
    if (pending_.size() >= max_pending) return fail(EAGAIN);
    pending_[transaction] = std::make_shared<Pending>();
    spawn(ask_until_resolved(transaction));
  }
  std::shared_ptr<Pending> pending = pending_[transaction];
  if (pending->stored) return pending;  // Resent across our restart.
  if (pending->part || request.piece() != pending->pieces++) return fail(EAGAIN);
  if (pending->pieces > max_pieces) return fail(E2BIG, "the transaction is too large");
  pending->intent.MergeFrom(request.intent());
  return pending;
}

Task<Status> Participant::vote(uint64_t transaction, Pending& pending) {
  Part& part = pending.part.emplace(shard_, std::move(pending.intent));
  co_await shard_.sessions.await_old_leases();
  WEFT_CO_TRY(co_await part.prepare(Part::Commit::later, now() + lock_timeout));
  if (!pending_.contains(transaction)) co_return fail(EAGAIN);

  Batch batch;
  batch.put(make_key(key::intent_tag, transaction), part.intent().SerializeAsString());
  WEFT_CO_TRY(shard_.store.append(std::move(batch)));
  pending.stored = true;
  // Not at the commit, which may come after the requester's release. After a restart none is
  // needed, since nothing is freed until clients have said what they have open.
  part.take_holds();
  WEFT_CO_TRY(co_await shard_.store.sync());
  part.mark_in_doubt();
  co_return {};
}

Task<Result<pb::Outcome>> Participant::commit(Caller /*caller*/, pb::TransactionRequest request) {
  WEFT_CO_ASSIGN(pb::Outcome outcome, apply_commit(request.transaction()));
  if (request.durable()) WEFT_CO_TRY(co_await shard_.store.sync());
  co_return outcome;
}

Task<Result<pb::Empty>> Participant::abort(Caller /*caller*/, pb::TransactionRequest request) {
  WEFT_CO_TRY(apply_abort(request.transaction()));
  co_return pb::Empty();
}

Result<pb::Outcome> Participant::apply_commit(uint64_t transaction) {
  pb::Outcome outcome;
  const auto found = pending_.find(transaction);
  if (found == pending_.end() || !found->second->stored) {
    outcome.set_incomplete(true);  // Committed before, and its facts went with that.
    return outcome;
  }
  Batch batch;
  batch.erase(make_key(key::intent_tag, transaction));
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a stored one has its part.
  Part& part = *found->second->part;
  WEFT_TRY(part.commit(std::move(batch), outcome));
  // A split or a labelling changes more than a reply holds, and has no client to tell.
  if (part.intent().session() == 0) outcome.clear_facts();
  pending_.erase(transaction);
  return outcome;
}

Status Participant::apply_abort(uint64_t transaction) {
  const auto found = pending_.find(transaction);
  if (found == pending_.end()) return {};
  if (found->second->stored) {
    Batch batch;
    batch.erase(make_key(key::intent_tag, transaction));
    WEFT_TRY(shard_.store.append(std::move(batch)));
    found->second->part->release_holds();  // NOLINT(bugprone-unchecked-optional-access)
  }
  pending_.erase(found);
  return {};
}

Task<> Participant::ask_until_resolved(uint64_t transaction) {
  pb::TransactionRequest request;
  request.set_transaction(transaction);
  while (true) {
    co_await sleep_for(ask_interval);
    if (!pending_.contains(transaction)) co_return;
    const auto reply =
        co_await shard_.cluster.call(method::get_verdict, home_of(InodeId{transaction}), request);
    Status resolved;
    if (!reply) {
      resolved = fail(reply.error());
    } else if (reply->verdict() == pb::VerdictReply::ABORTED) {
      resolved = apply_abort(transaction);
    } else if (reply->verdict() == pb::VerdictReply::COMMITTED) {
      if (const auto outcome = apply_commit(transaction); !outcome)
        resolved = fail(outcome.error());
    }
    if (!resolved) log::warning("a transaction stays in doubt: {}", resolved.error().message());
  }
}

}  // namespace weft::meta
