#include "common/kv/key.h"
#include "common/layout/content.h"
#include "common/proto/meta_methods.h"
#include "meta/ops/ops.h"
#include "meta/store/inode_check.h"
#include "meta/store/seal.h"

namespace weft::meta {
namespace {

Result<pb::HoldReply> add_hold(Shard& shard, SessionId session, const pb::Hold& wish) {
  const InodeId id{wish.inode()};
  WEFT_TRY(shard.sessions.live(session));
  WEFT_TRY(shard.holds.check_room(session));
  WEFT_ASSIGN(pb::Inode inode, shard.store.inode(id));
  WEFT_TRY(check_inode(inode));

  pb::HoldReply reply;
  if (wish.mode() != pb::Hold::OPEN) {
    reply.set_sealed(is_immutable(inode));
    if (reply.sealed() && !wish.keeps_bytes()) return refusal_by_seal();
    WEFT_TRY(shard.recounter.mark(id));
    *reply.mutable_standings() = shard.limits.standings_of(inode);
  }
  // Inline content is published whole, so it has one writer at a time. A fetch may bring some.
  const bool alone =
      wish.mode() != pb::Hold::OPEN && (inode.content() == pb::Inode::INLINE || is_released(inode));
  reply.set_mode(alone ? pb::Hold::EXCLUSIVE_WRITE : wish.mode());
  shard.holds.add(session, id, wish.token(), reply.mode());
  *reply.mutable_facts() = shard.leases.start_facts(session);
  reveal(shard, session, std::move(inode), *reply.mutable_facts());
  return reply;
}

// A hold outlives its close by a heartbeat, and does not say how the file was opened. Only the
// holder knows, so one that is silent counts as a writer until its session has ended.
Task<Status> confirm_closed(Shard* shard, SessionId holder, pb::InodeRequest request,
                            bool may_name_host) {
  if (!shard->sessions.exists(holder)) co_return {};
  const Session& session = shard->sessions.all().at(holder);
  const std::string host = may_name_host ? session.record.host_name() : "another node";
  const Result<pb::Empty> answer = co_await shard->cluster.endpoint().call(
      method::confirm_closed, session.node(), request,
      {.timeout = std::min(shard->settings.lease, shard->settings.deadline / 2)});
  if (answer.failed_with(ETXTBSY)) co_return fail(ETXTBSY, "it is open for writing on {}", host);
  if (answer || !shard->holds.holders(InodeId{request.inode()}).contains(holder)) co_return {};
  co_return fail(ETXTBSY, R"(it is open on {}, which does not answer; see "weft clients")", host);
}

}  // namespace

Answer<pb::HoldReply> hold_open(Shard* shard, Caller caller, pb::Hold request) {
  request.set_mode(pb::Hold::OPEN);
  co_return add_hold(*shard, caller.session, request);
}

Answer<std::unique_ptr<KeyLocks::Guard>> await_turn_to_write(Shard* shard, SessionId session,
                                                             InodeId id, pb::Hold::Mode mode) {
  const Instant deadline = shard->deadline();
  WEFT_CO_TRY(shard->sessions.live(session));
  WEFT_CO_TRY(co_await shard->sessions.await_reclaims(deadline));

  Claims queue;
  queue.add(make_key(writer_queue_tag, id), Claim::exclusive);
  auto turn = co_await shard->key_locks.acquire(std::move(queue), deadline);
  if (!turn) co_return fail(ETIMEDOUT, "other clients are still writing the file");
  WEFT_CO_TRY(co_await shard->holds.recall_conflicts(session, id, mode, deadline));
  WEFT_CO_TRY(co_await shard->cutter.finish(id, deadline));
  co_return turn;
}

Answer<pb::HoldReply> hold_write(Shard* shard, Caller caller, pb::Hold request) {
  const InodeId id{request.inode()};
  if (request.mode() != pb::Hold::EXCLUSIVE_WRITE) request.set_mode(pb::Hold::SHARED_WRITE);
  WEFT_CO_ASSIGN(const auto turn,
                 co_await await_turn_to_write(shard, caller.session, id, request.mode()));
  co_return add_hold(*shard, caller.session, request);
}

Answer<pb::Empty> check_writers(Shard* shard, Caller caller, pb::InodeRequest request) {
  const InodeId id{request.inode()};
  const bool may_name_host = !caller.rights().restricted();
  WEFT_CO_TRY(shard->sessions.live(caller.session));
  WEFT_CO_TRY(co_await shard->sessions.await_reclaims(shard->deadline()));
  WEFT_CO_ASSIGN(const pb::Inode inode, shard->store.inode(id));
  // Giving a lease up turns the opens that were made under it into holds.
  Leases::Embargo embargo(shard->leases, {LeaseKey::covering(inode)});
  co_await embargo.recall(caller.session);

  TaskGroup answers;
  for (const SessionId holder : shard->holds.holders(id)) {
    if (holder == caller.session) continue;
    answers.start(confirm_closed(shard, holder, request, may_name_host));
  }
  WEFT_CO_TRY(co_await answers.join());
  co_return pb::Empty();
}

// A recall waits for this, so it must itself wait for nothing.
Answer<pb::ReclaimReply> reclaim(Shard* shard, Caller caller, pb::ReclaimRequest request) {
  WEFT_CO_ASSIGN(const Session* session, shard->sessions.live(caller.session));
  pb::ReclaimReply reply;
  for (const pb::Hold& hold : request.holds()) {
    const auto inode = shard->store.inode(InodeId{hold.inode()});
    if (!inode && !inode.failed_with(ESTALE)) co_return fail(inode.error());
    const bool intact = inode && inode->version() >= hold.version();
    if (!intact) {
      auto& loss = *reply.add_losses();
      loss.set_inode(hold.inode());
      if (!inode) continue;
      loss.set_data_version(inode->data_version());
      // The targets still have the blocks whose publish was lost, perhaps with the file's mark.
      shard->recounter.doubt(InodeId{hold.inode()});
    }
    WEFT_CO_TRY(shard->holds.check_room(caller.session));
    shard->holds.add(caller.session, InodeId{hold.inode()}, hold.token(),
                     session->restored && intact ? hold.mode() : pb::Hold::OPEN);
  }
  // Unless the shard has restarted, it knows the locks better than this list does.
  if (session->restored) {
    for (const pb::FileLock& lock : request.locks()) {
      WEFT_CO_TRY(shard->file_locks.set(caller.session, lock));
    }
  }
  co_return reply;
}

Answer<pb::HeartbeatReply> heartbeat(Shard* shard, Caller caller, pb::HeartbeatRequest request) {
  WEFT_CO_ASSIGN(pb::HeartbeatReply reply, shard->sessions.renew(caller.session, request.epoch()));
  WEFT_CO_ASSIGN(Session * session, shard->sessions.live(caller.session));
  session->open_files = request.open_files();
  for (const pb::Hold& hold : request.released()) {
    if (hold.miscounted()) shard->recounter.doubt(InodeId{hold.inode()});
    shard->holds.release(caller.session, hold);
  }
  co_return reply;
}

}  // namespace weft::meta
