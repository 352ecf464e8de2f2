#pragma once

#include <set>

#include "common/cluster/cluster_view.h"
#include "tools/top/snapshot.h"

namespace weft::top {

// Asks the clients for their figures, in batches that the shards relay. Each shard takes batches
// while it has room, so a silent shard gets none. Destroy the reactor's tasks before it.
class ClientPoll : Pinned {
 public:
  ClientPoll(ClusterView& cluster, WaitQueue& progress) : cluster_(cluster), progress_(progress) {}

  // From now on, each client may be asked once more, for a frame that waits `patience`. One that
  // misses its batch gets a second chance, and is then asked apart from the rest until it answers.
  void start_round(Duration patience) {
    ++round_;
    patience_ = patience;
  }

  // For a shard that has just answered, with that many sessions.
  void ask_through(ShardId shard, uint64_t sessions);

  // Whether an answer is still expected soon.
  [[nodiscard]] bool busy() const;

  // Gives each answer once.
  std::map<SessionId, Snapshot::Client> take();

 private:
  static constexpr size_t batches_at_once = 4;

  struct Client {
    Snapshot::Client seen;
    uint64_t asked_in_round = 0;
    bool asking = false;
    bool late = false;
  };
  struct Relay {
    std::set<SessionId> roster;
    std::optional<uint64_t> listed_at_count;  // Empty while the roster is in doubt.
    Instant listed_at;
    bool answered = false;  // Since the last take().
    bool asking_prompt = false;
    bool asking_late = false;
    size_t second_chances = 0;  // Batches under way.
  };

  Task<> ask_prompt(ShardId shard, uint64_t sessions);
  Task<> ask_late(ShardId shard);
  Task<Status> list(ShardId shard, uint64_t sessions);
  Task<> ask_all(ShardId shard, bool late);
  std::vector<SessionId> claim(ShardId shard, bool late, uint64_t round);
  Task<Status> ask_batch(ShardId shard, std::vector<SessionId> batch, bool late,
                         Semaphore::Permit permit);
  Task<> ask_again(ShardId shard, std::vector<SessionId> batch);
  Task<Status> ask(ShardId shard, std::vector<SessionId> batch, Duration patience);
  void note(ShardId shard, SessionId session, const pb::ClientFigures::Answer& answer);

  ClusterView& cluster_;
  WaitQueue& progress_;
  Duration patience_{};
  uint64_t round_ = 0;
  std::map<ShardId, Relay> relays_;
  std::map<SessionId, Client> clients_;  // At least those of every roster.
};

}  // namespace weft::top
