#pragma once

#include <functional>
#include <map>
#include <set>

#include "common/cluster/cluster_view.h"
#include "common/config/settings.h"
#include "meta/store/store.h"

namespace weft::meta {

// A client, as one shard knows it.
struct Session {
  SessionId id{};
  pb::SessionRecord record;

  // Leases belong to an epoch. A new one starts when the shard restarts or a recall goes
  // unanswered. The session is `current` once the client has dropped the old epoch's leases and
  // told the shard what it has open.
  uint64_t epoch = 0;
  bool current = true;
  Instant old_leases_end;

  bool restored = false;  // From before a restart, with holds and locks yet to be reclaimed.
  bool ending = false;
  Instant renewed_at;
  Duration silent_for{};
  uint64_t open_files = 0;  // By its last heartbeat.
  std::map<uint16_t, pb::StoredReply> replies;

  [[nodiscard]] NodeId node() const { return NodeId{record.node()}; }
};

// Who the shard's clients are, and when each has been silent long enough to lose what it has.
class Sessions : Pinned {
 public:
  struct Hooks {
    std::function<bool(SessionId)> may_write;  // Whether it holds a lock or a writing hold here.
    std::function<void(SessionId)> ended;
  };

  Sessions(Store& store, ClusterView& cluster, const Settings& settings)
      : store_(store), cluster_(cluster), settings_(settings) {}

  Status recover(Hooks hooks);
  void start() { spawn(expire_silent()); }

  // Good until the caller suspends. Fails with EKEYEXPIRED for one that has ended, or is ending.
  Result<Session*> live(SessionId id);
  [[nodiscard]] bool exists(SessionId id) const { return sessions_.contains(id); }
  [[nodiscard]] size_t count() const { return sessions_.size(); }
  [[nodiscard]] const std::map<SessionId, Session>& all() const { return sessions_; }

  Task<Result<pb::OpenSessionReply>> open(Caller caller, pb::OpenSessionRequest request);
  Result<pb::HeartbeatReply> renew(SessionId id, uint64_t epoch);
  Task<Result<pb::Empty>> end(Caller caller, pb::EndSessionRequest request);

  // Ends a session as if it had timed out, and returns once all that it had is free.
  Task<Status> evict(SessionId id, Instant deadline);

  // Takes all of a session's leases without its help, and returns once it cannot be using them.
  Task<> revoke_leases(SessionId id);

  // After a restart: until no lease from before it can be in use; and, which may take longer,
  // until every hold and lock from before it has been reclaimed or forfeited.
  Task<> await_old_leases();
  Task<Status> await_reclaims(Instant deadline);
  Task<Status> await_reclaim_of(SessionId id, Instant deadline);

  // Whether every open file is either held or under a lease that would be recalled.
  [[nodiscard]] bool all_current() const { return behind_.empty(); }

 private:
  void start_epoch(Session& session);
  Task<> expire_silent();
  Task<> finish(SessionId id, bool fence);
  Task<Status> fence_everywhere(SessionId id);
  [[nodiscard]] bool any_restored(bool counting_ending) const;

  Store& store_;
  ClusterView& cluster_;
  const Settings& settings_;
  Hooks hooks_;
  std::map<SessionId, Session> sessions_;
  std::set<SessionId> behind_;  // Those that are not current.
  Instant restart_leases_end_;
  WaitQueue changed_;
};

}  // namespace weft::meta
