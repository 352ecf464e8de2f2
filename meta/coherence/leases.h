#pragma once

#include <map>
#include <set>
#include <vector>

#include "common/proto/lease_key.h"
#include "meta/coherence/sessions.h"

namespace weft::meta {

// Which sessions may be caching what, and the recalls that come before a change.
class Leases : Pinned {
 public:
  // While it lives, its leases are granted to nobody.
  class Embargo : Pinned {
   public:
    Embargo(Leases& leases, std::set<LeaseKey> keys);
    ~Embargo();

    // Returns once no session but the requester's can be using them.
    Task<> recall(SessionId requester);

   private:
    Leases& leases_;
    std::set<LeaseKey> keys_;
  };

  Leases(ShardId shard, Sessions& sessions, Endpoint& endpoint, uint64_t memory_budget);

  // Empty facts for a session, with the next stamp.
  pb::Facts start_facts(SessionId session);

  // Grants the lease and says so in the facts, unless it is embargoed or under contention.
  void offer(SessionId session, LeaseKey key, pb::Facts& facts);

  // Ends a lease that the session's own change has made void, and says so in the facts.
  void end(SessionId session, LeaseKey key, pb::Facts& facts);

  // A directory is busy once sessions have long been taking turns to change its names.
  void note_change(const std::set<LeaseKey>& keys, SessionId changer);
  [[nodiscard]] bool is_busy(InodeId directory) const;

  [[nodiscard]] bool held_by_others(const std::set<LeaseKey>& keys, SessionId requester) const;
  void drop_session(SessionId session);

 private:
  using Grant = std::pair<LeaseKey, SessionId>;

  struct Contention {
    Instant until;
    int recalls = 0;
    int turns = 0;  // How often a change came from another session than the one before.
    SessionId changer{};
  };

  Task<Status> recall_from(SessionId session, std::vector<LeaseKey> keys);
  Task<> shed();
  void note_recall(LeaseKey key);
  [[nodiscard]] bool contended(LeaseKey key) const;

  ShardId shard_;
  Sessions& sessions_;
  Endpoint& endpoint_;
  size_t max_grants_;
  uint64_t stamp_ = 0;
  std::set<Grant> grants_;
  std::map<Grant, WaitQueue> recalling_;  // With the other changes that wait for that answer.
  std::map<LeaseKey, int> embargoes_;
  std::map<LeaseKey, Contention> contention_;
  Instant next_contention_sweep_;
  bool shedding_ = false;
  LeaseKey shed_cursor_;
};

}  // namespace weft::meta
