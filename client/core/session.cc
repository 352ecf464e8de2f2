#include "client/core/session.h"

#include "common/metrics/incidents.h"
#include "common/runtime/log.h"

namespace weft::client {
namespace {

constexpr Duration call_timeout = 3s;
constexpr Duration retry_interval = 100ms;
constexpr int beats_per_lease = 4;
constexpr size_t releases_per_beat = 2048;
constexpr size_t releases_worth_a_beat = 512;

SessionId new_session_id() { return SessionId{random_u64() | 1}; }

}  // namespace

Session::Session(ClusterView& cluster, const Settings& settings, Process process, Hooks hooks)
    : cluster_(cluster),
      settings_(settings),
      process_(std::move(process)),
      hooks_(std::move(hooks)),
      id_(new_session_id()) {}

uint64_t Session::epoch(ShardId shard) const {
  const auto link = links_.find(shard);
  return link == links_.end() ? 0 : link->second.epoch;
}

Instant Session::leases_end(ShardId shard) const {
  const auto link = links_.find(shard);
  return link == links_.end() ? Instant() : link->second.leases_end;
}

bool Session::is_open(ShardId shard) const {
  const auto link = links_.find(shard);
  return link != links_.end() && link->second.open;
}

Task<Status> Session::open(ShardId shard) {
  const Instant deadline = now() + settings_.deadline;
  const bool is_new = !links_.contains(shard);
  Link& link = links_[shard];
  if (is_new) spawn(keep_alive(shard));
  while (!link.open) {
    if (!co_await link.opened.wait_until(deadline)) {
      co_return fail(EIO, "no session with shard {}: {}", raw(shard), link.trouble.message());
    }
  }
  co_return {};
}

Task<> Session::keep_alive(ShardId shard) {
  Link& link = links_[shard];
  while (!closed_) {
    const SessionId session = id_;
    const Status status = co_await (link.known ? beat(shard, link) : introduce(shard, link));
    if (status.failed_with(EKEYEXPIRED)) lose(session);
    if (!status) {
      link.trouble = status.error();
      co_await sleep_for(retry_interval);
    } else if (link.leases_end > now() && link.released.size() < releases_worth_a_beat) {
      co_await link.hurry.wait_until(now() + link.interval);
    }
  }
}

Task<Status> Session::introduce(ShardId shard, Link& link) {
  const SessionId session = id_;
  pb::OpenSessionRequest request;
  request.set_host(process_.host);
  request.set_pid(process_.pid);
  request.set_host_name(process_.host_name);
  request.set_mount_point(process_.mount_point);
  WEFT_CO_ASSIGN(const auto reply,
                 co_await cluster_.call(method::open_session, shard, request,
                                        {.session = session, .timeout = call_timeout}));
  for (const auto& neighbour : reply.neighbours()) {
    if (!process_.is_running(neighbour.pid())) {
      WEFT_CO_TRY(co_await end(shard, SessionId{neighbour.session()}));
    }
  }
  link.known = session == id_;
  co_return {};
}

Task<Status> Session::beat(ShardId shard, Link& link) {
  const SessionId session = id_;
  const Instant sent_at = now();
  pb::HeartbeatRequest request;
  request.set_epoch(link.epoch);
  if (hooks_.open_files) request.set_open_files(hooks_.open_files());
  const size_t releases = std::min(link.released.size(), releases_per_beat);
  for (size_t i = 0; i < releases; ++i) *request.add_released() = link.released[i];
  WEFT_CO_ASSIGN(const auto reply,
                 co_await cluster_.call(method::heartbeat, shard, std::move(request),
                                        {.session = session, .timeout = call_timeout}));
  if (session != id_) co_return {};
  link.released.erase(link.released.begin(),
                      link.released.begin() + static_cast<ptrdiff_t>(releases));

  if (reply.epoch() != link.epoch) {
    link.epoch = 0;
    link.leases_end = {};
    WEFT_CO_TRY(co_await hooks_.reclaim(shard));
    if (session == id_) link.epoch = reply.epoch();
    co_return {};
  }
  // From when the request left, and a tenth short, in case our clock runs slower than the shard's.
  const Duration lease = std::chrono::milliseconds(reply.lease_ms());
  link.leases_end = sent_at + (lease * 9 / 10);
  link.interval = lease / beats_per_lease;
  link.open = true;
  link.opened.wake_all();
  co_return {};
}

Task<Result<pb::ReclaimReply>> Session::reclaim(ShardId shard, pb::ReclaimRequest request) {
  return cluster_.call(method::reclaim, shard, std::move(request),
                       {.session = id_, .timeout = call_timeout});
}

void Session::release(InodeId inode, uint64_t token, bool miscounted) {
  for (auto& [shard, link] : links_) {
    if (inode != InodeId{} && shard != home_of(inode)) continue;
    pb::Hold& hold = link.released.emplace_back();
    hold.set_inode(raw(inode));
    hold.set_token(token);
    hold.set_miscounted(miscounted);
    if (link.released.size() == releases_worth_a_beat) link.hurry.wake_all();
  }
}

void Session::lose(SessionId session) {
  if (session != id_ || closed_) return;
  metrics::count(metrics::Incident::session_lost);
  log::error("this client was evicted or out of touch for too long, and starts a new session");
  // What the old one has on other shards runs out there, which leaves time to hold it anew.
  id_ = new_session_id();
  for (auto& [shard, link] : links_) {
    link.known = link.open = false;
    link.epoch = 0;
    link.leases_end = {};
    link.released.clear();
    link.hurry.wake_all();
  }
  hooks_.lost();
}

Task<> Session::close() {
  closed_ = true;
  TaskGroup ends;
  for (auto& [shard, link] : links_) {
    link.leases_end = {};
    ends.start(leave(shard, link));
  }
  // A shard that does not hear of it lets the session time out.
  std::ignore = co_await ends.join();
}

// The shard takes a writing hold that ends with its session for one whose writer died.
Task<Status> Session::leave(ShardId shard, const Link& link) {
  const std::vector<pb::Hold> released = link.open ? link.released : std::vector<pb::Hold>();
  for (auto next = released.begin(); next != released.end();) {
    pb::HeartbeatRequest request;
    request.set_epoch(link.epoch);
    for (size_t i = 0; i < releases_per_beat && next != released.end(); ++i) {
      *request.add_released() = *next++;
    }
    WEFT_CO_TRY(co_await cluster_.call(method::heartbeat, shard, std::move(request),
                                       {.session = id_, .timeout = call_timeout}));
  }
  co_return co_await end(shard, id_);
}

Task<Status> Session::end(ShardId shard, SessionId session) {
  pb::EndSessionRequest request;
  request.set_session(raw(session));
  return status_of(cluster_.call(method::end_session, shard, std::move(request),
                                 {.session = id_, .timeout = call_timeout}));
}

}  // namespace weft::client
