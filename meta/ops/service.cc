#include "meta/ops/service.h"

#include <algorithm>

#include "common/proto/meta_methods.h"
#include "common/proto/migration_methods.h"
#include "common/proto/seal_methods.h"
#include "meta/access/guard.h"
#include "meta/ops/migrate.h"
#include "meta/ops/ops.h"
#include "meta/peer_methods.h"

namespace weft::meta {
namespace {

Answer<pb::OpenSessionReply> open_session(Shard* shard, Caller caller,
                                          pb::OpenSessionRequest request) {
  WEFT_CO_TRY(co_await shard->restore_check.await_first_pass());
  co_return co_await shard->sessions.open(std::move(caller), std::move(request));
}

Answer<pb::Empty> sync_shard(Shard* shard, Caller caller, pb::Empty /*request*/) {
  // By then the client knows what a power cut has taken, and will not take this for its sync.
  WEFT_CO_TRY(co_await shard->sessions.await_reclaim_of(caller.session, shard->deadline()));
  WEFT_CO_TRY(co_await shard->store.sync());
  co_return pb::Empty();
}

// Whether a request takes space that it does not need to give some back. Striped bytes are on their
// targets already, so publishing them must work.
bool grows(const pb::CreateRequest& /*request*/) { return true; }
bool grows(const pb::LinkRequest& /*request*/) { return true; }
bool grows(const pb::SetXattrRequest& request) { return !request.remove(); }
bool grows(const pb::PublishRequest& request) { return !request.written().inline_data().empty(); }
bool grows(const pb::PrepareRequest& request) {
  return std::ranges::any_of(request.intent().changes(), [](const pb::Change& change) {
    return change.has_add_inode() || change.has_add_partition() || change.has_adopt();
  });
}

// A request that is resent across a restart must get the answer that it had.
bool has_run(Shard& shard, const Caller& caller) {
  const auto session = shard.sessions.live(caller.session);
  if (!session) return false;
  const auto stored = (*session)->replies.find(caller.slot);
  return stored != (*session)->replies.end() && stored->second.request_id() >= caller.request_id;
}

// Keeps the last of the filesystem for opening, removing and truncating.
template <class Request, class Reply, class Handler>
Answer<Reply> if_room(Shard* shard, Handler handler, Caller caller, Request request) {
  if (grows(request)) {
    const Status room = shard->store.records().check_room(shard->settings.storage_reserve);
    if (!room && !has_run(*shard, caller)) co_return fail(room.error());
  }
  co_return co_await handler(std::move(caller), std::move(request));
}

template <class Request, class Reply, class Handler>
auto needing_room(Shard* shard, const Method<Request, Reply>& /*method*/, Handler handler) {
  return std::bind_front(if_room<Request, Reply, Handler>, shard, std::move(handler));
}

void serve_clients(Shard* shard) {
  const auto serve_part = [&](const auto& method, auto* part, auto handler) {
    serve_guarded(shard, method, std::bind_front(handler, part));
  };
  const auto serve = [&](const auto& method, auto handler) { serve_part(method, shard, handler); };
  const auto serve_growing = [&](const auto& method, auto handler) {
    serve_guarded(shard, method, needing_room(shard, method, std::bind_front(handler, shard)));
  };
  serve(method::open_session, open_session);
  serve_part(method::end_session, &shard->sessions, &Sessions::end);
  serve(method::heartbeat, heartbeat);
  serve(method::reclaim, reclaim);
  serve(method::hold_open, hold_open);
  serve(method::hold_write, hold_write);
  serve(method::check_writers, check_writers);

  serve_part(method::try_lock, &shard->file_locks, &FileLocks::try_lock);
  serve_part(method::test_lock, &shard->file_locks, &FileLocks::test_lock);
  serve_part(method::await_lock, &shard->file_locks, &FileLocks::await_lock);
  serve_part(method::unlock, &shard->file_locks, &FileLocks::unlock);

  serve(method::lookup, lookup);
  serve(method::get_attributes, get_attributes);
  serve(method::list, list);
  serve(method::list_hashes, list_hashes);

  serve_growing(method::create, create);
  serve(method::remove, remove);
  serve_growing(method::link, link);
  serve(method::rename, rename);
  serve(method::set_attributes, set_attributes);
  serve_growing(method::set_xattr, set_xattr);
  serve(method::set_layout, set_layout);
  serve_growing(method::publish, publish);
  serve(method::sync_shard, sync_shard);
  serve(method::seal, seal);

  serve(method::start_migration, start_migration);
  serve(method::finish_migration, finish_migration);
  serve(method::abandon_migration, abandon_migration);
}

void serve_shards(Shard* shard, Endpoint& endpoint) {
  endpoint.serve(method::find_entry, [shard](const Caller&, const pb::LookupRequest& request) {
    return find_entry(shard, shard->id, request.directory(), request.name());
  });
  endpoint.serve(method::find_inode, [shard](const Caller&, const pb::InodeRequest& request) {
    return find_inode(shard, InodeId{request.inode()});
  });
  endpoint.serve(method::prepare,
                 needing_room(shard, method::prepare,
                              std::bind_front(&Participant::prepare, &shard->participant)));
  endpoint.serve(method::commit, &shard->participant, &Participant::commit);
  endpoint.serve(method::abort, &shard->participant, &Participant::abort);
  endpoint.serve(method::get_verdict, &shard->leader, &Leader::get_verdict);
}

}  // namespace

void serve_operations(Shard* shard, Endpoint& endpoint) {
  serve_clients(shard);
  serve_shards(shard, endpoint);
}

}  // namespace weft::meta
