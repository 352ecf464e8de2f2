#include "meta/coherence/sessions.h"

#include "common/kv/numbered.h"
#include "common/metrics/incidents.h"
#include "common/posix/time.h"
#include "common/proto/storage_methods.h"
#include "common/runtime/log.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

constexpr size_t max_sessions = 65536;
constexpr size_t max_host_size = 256;
constexpr size_t max_mount_point_size = 4096;
constexpr int max_neighbours = 1024;
constexpr Duration sweep_interval = 500ms;
constexpr Duration retry_interval = 1s;

Failure still_reclaiming(ShardId shard) {
  return fail(ETIMEDOUT, "shard {} restarted, and still waits for clients to reclaim", raw(shard));
}

}  // namespace

Status Sessions::recover(Hooks hooks) {
  hooks_ = std::move(hooks);
  restart_leases_end_ = now() + settings_.lease;
  WEFT_TRY(scan_numbered<pb::SessionRecord, 1>(
      store_.records(), make_key(key::session_tag), "",
      [this](std::string_view key, pb::SessionRecord record) {
        const SessionId id{key_number(key, 0)};
        Session& session = sessions_[id];
        session = {.id = id, .record = std::move(record), .restored = true, .renewed_at = now()};
        start_epoch(session);
        return true;
      }));
  WEFT_TRY(scan_numbered<pb::StoredReply, 2>(
      store_.records(), make_key(key::reply_tag), "",
      [this](std::string_view key, pb::StoredReply reply) {
        if (const auto session = live(SessionId{key_number(key, 0)})) {
          (*session)->replies[key_number(key, 1)] = std::move(reply);
        }
        return true;
      }));
  return {};
}

Result<Session*> Sessions::live(SessionId id) {
  const auto found = sessions_.find(id);
  if (found == sessions_.end() || found->second.ending) {
    return fail(EKEYEXPIRED, "shard {} has ended this client's session", raw(store_.shard()));
  }
  return &found->second;
}

Task<Result<pb::OpenSessionReply>> Sessions::open(Caller caller, pb::OpenSessionRequest request) {
  if (caller.session == SessionId{} || request.host().size() > max_host_size) {
    co_return fail(EINVAL, "a session needs an id, and a host of at most {} bytes", max_host_size);
  }
  if (!exists(caller.session)) {
    if (count() >= max_sessions) co_return fail(EUSERS, "the shard has {} clients", max_sessions);
    pb::SessionRecord record;
    record.set_node(raw(caller.node));
    record.set_host(request.host());
    record.set_pid(request.pid());
    record.set_host_name(request.host_name().substr(0, max_host_size));
    record.set_mount_point(request.mount_point().substr(0, max_mount_point_size));
    record.set_key_name(caller.rights().name);
    *record.mutable_opened() = file_time_now();
    record.set_key_serial(caller.rights().serial);
    Batch batch;
    batch.put(make_key(key::session_tag, caller.session), record.SerializeAsString());
    WEFT_CO_TRY(store_.append(std::move(batch)));
    sessions_[caller.session] = {
        .id = caller.session, .record = record, .epoch = random_u64() | 1, .renewed_at = now()};
  }
  // A shard that forgot a session in a power cut would not wait for its leases.
  WEFT_CO_TRY(co_await store_.sync());

  WEFT_CO_ASSIGN(const Session* session, live(caller.session));
  pb::OpenSessionReply reply;
  reply.set_epoch(session->epoch);
  for (const auto& [id, other] : sessions_) {
    if (id == caller.session || other.record.host() != request.host()) continue;
    if (reply.neighbours_size() == max_neighbours) break;
    auto& neighbour = *reply.add_neighbours();
    neighbour.set_session(raw(id));
    neighbour.set_pid(other.record.pid());
  }
  co_return reply;
}

Result<pb::HeartbeatReply> Sessions::renew(SessionId id, uint64_t epoch) {
  WEFT_ASSIGN(Session * session, live(id));
  session->silent_for = 0s;
  if (epoch == session->epoch) {
    session->renewed_at = now();
    if (!std::exchange(session->current, true)) {
      session->restored = false;
      behind_.erase(id);
      changed_.wake_all();
    }
  }
  pb::HeartbeatReply reply;
  reply.set_epoch(session->epoch);
  reply.set_lease_ms(std::chrono::floor<std::chrono::milliseconds>(settings_.lease).count());
  return reply;
}

Task<Result<pb::Empty>> Sessions::end(Caller caller, pb::EndSessionRequest request) {
  // A client that ends its own session has no write in flight.
  const SessionId id{request.session()};
  spawn(finish(id, id != caller.session));
  co_return pb::Empty();
}

Task<Status> Sessions::evict(SessionId id, Instant deadline) {
  spawn(finish(id, true));
  while (exists(id)) {
    if (co_await changed_.wait_until(deadline)) continue;
    co_return fail(ETIMEDOUT,
                   "shard {} frees what the client had once every storage server refuses its "
                   R"(writes; see "weft status")",
                   raw(store_.shard()));
  }
  co_return {};
}

void Sessions::start_epoch(Session& session) {
  session.epoch = random_u64() | 1;
  session.current = false;
  session.old_leases_end = session.renewed_at + settings_.lease;
  behind_.insert(session.id);
}

Task<> Sessions::revoke_leases(SessionId id) {
  auto session = live(id);
  if (session && (*session)->current) start_epoch(**session);
  while (session && !(*session)->current && now() < (*session)->old_leases_end) {
    co_await changed_.wait_until((*session)->old_leases_end);
    session = live(id);
  }
}

bool Sessions::any_restored(bool counting_ending) const {
  return std::ranges::any_of(behind_, [&](SessionId id) {
    const Session& session = sessions_.at(id);
    return session.restored && (counting_ending || !session.ending);
  });
}

Task<> Sessions::await_old_leases() {
  while (any_restored(false) && now() < restart_leases_end_) {
    co_await changed_.wait_until(restart_leases_end_);
  }
}

Task<Status> Sessions::await_reclaims(Instant deadline) {
  while (any_restored(true)) {
    if (!co_await changed_.wait_until(deadline)) co_return still_reclaiming(store_.shard());
  }
  co_return {};
}

Task<Status> Sessions::await_reclaim_of(SessionId id, Instant deadline) {
  while (true) {
    WEFT_CO_ASSIGN(const Session* session, live(id));
    if (!session->restored) co_return {};
    if (!co_await changed_.wait_until(deadline)) co_return still_reclaiming(store_.shard());
  }
}

Task<> Sessions::expire_silent() {
  // Silence is counted in sweeps, so that a pause of this process is not held against its clients.
  while (true) {
    co_await sleep_for(sweep_interval);
    std::vector<SessionId> expired;
    for (auto& [id, session] : sessions_) {
      session.silent_for += sweep_interval;
      if (!session.ending && session.silent_for > settings_.session_timeout) {
        metrics::count(metrics::Incident::session_lost);
        log::warning("{} (pid {}) has been silent for {:g} s; ending its session",
                     name_of(session.node()), session.record.pid(), in_seconds(session.silent_for));
        expired.push_back(id);
      }
    }
    for (const SessionId id : expired) spawn(finish(id, true));
  }
}

Task<> Sessions::finish(SessionId id, bool fence) {
  const auto found = live(id);
  if (!found) co_return;
  Session& session = **found;
  session.ending = true;
  changed_.wake_all();

  // What it held goes to others only once its late writes can no longer land.
  fence = fence && (session.restored || hooks_.may_write(id));
  while (true) {
    Status done;
    if (fence) done = co_await fence_everywhere(id);
    if (done) {
      Batch batch;
      batch.erase(make_key(key::session_tag, id));
      for (const auto& [slot, reply] : session.replies) {
        batch.erase(make_key(key::reply_tag, id, slot));
      }
      done = store_.append(std::move(batch));
    }
    // Were it to come back after a power cut, it could reclaim what others now have.
    if (done) done = co_await store_.sync();
    if (done) break;
    log::warning("cannot end the session of {} yet: {}", name_of(session.node()),
                 done.error().message());
    co_await sleep_for(retry_interval);
  }
  behind_.erase(id);
  sessions_.erase(id);
  hooks_.ended(id);
  changed_.wake_all();
}

Task<Status> Sessions::fence_everywhere(SessionId id) {
  // A primary that was cut off sees all its clients fall silent, and must fence none of them.
  WEFT_CO_TRY(co_await store_.sync());
  std::ignore = co_await cluster_.refresh(retry_interval);
  const uint64_t version = cluster_.map().version();
  pb::FenceRequest request;
  request.set_session(raw(id));
  request.set_map_version(version);
  TaskGroup fences;
  for (const NodeId node : cluster_.map().storage_nodes()) {
    fences.start(status_of(cluster_.endpoint().call(
        method::fence, node, request,
        {.wanted = [this, version] { return cluster_.map().version() == version; }})));
  }
  co_return co_await fences.join();
}

}  // namespace weft::meta
