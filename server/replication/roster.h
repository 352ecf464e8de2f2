#pragma once

#include <map>

#include "common/config/settings.h"
#include "server/replication/replica_methods.h"
#include "server/replication/vouchers.h"
#include "server/sharing/schedulers.h"
#include "server/store/chunk_store.h"

namespace weft {

// Which part one reactor's targets play in their groups, and whether they may play it just now.
// EREMCHG sends a caller back to the map.
class Roster : Pinned {
  struct Group;

 public:
  // The right to change a group in one epoch. The next epoch starts here once all are given back,
  // so nothing that holds one may wait for a client.
  class Turn {
   public:
    Turn(Turn&& other) noexcept;
    Turn& operator=(Turn&&) = delete;
    ~Turn();

    [[nodiscard]] bool is_current() const;

    GroupId group{};
    uint64_t epoch = 0;
    TargetId target{};
    ChunkStore* store = nullptr;
    std::vector<TargetId> followers;  // Of a primary: the other members, and then those joining.
    Requester requester;              // Whom the calls to them are for.

   private:
    friend class Roster;

    Turn(Roster& roster, Group& state) : roster_(&roster), state_(&state) {}

    Roster* roster_;
    Group* state_;
  };

  // How long a follower may take. Deleting grows with the files, and holds up no write.
  enum class Work : uint8_t { brief, lengthy };

  struct Source {
    TargetId target{};
    ChunkStore* store = nullptr;
  };

  Roster(ClusterView& cluster, std::map<TargetId, ChunkStore*> stores, const Settings& settings);
  ~Roster() { cluster_.on_change(nullptr); }

  // A store that has every write acknowledged before the call. Start reading before suspending.
  Task<Result<Source>> read(GroupId group, uint64_t map_version,
                            std::optional<TargetId> member = std::nullopt);

  // EIO for a group that was given up, whose holes are not to be taken for zeros.
  [[nodiscard]] Status check_not_lost(GroupId group) const;

  Task<Result<Turn>> lead(GroupId group, uint64_t map_version);
  Task<Result<Turn>> follow(pb::Follower follower);

  // For a group that the target takes no writes of. It cannot join while it has the turn.
  Task<Result<Turn>> leave(GroupId group, TargetId target);

  // A call that fails may yet run, after later ones. So it ends the epoch.
  template <class Request, class Reply>
  Task<Result<Reply>> call(const Turn& turn, TargetId follower, Method<Request, Reply> method,
                           Request request, Work work = Work::brief) {
    if (!turn.is_current()) co_return epoch_ended(turn);
    pb::Follower& to = *request.mutable_to();
    to.set_group(raw(turn.group));
    to.set_target(raw(follower));
    to.set_epoch(turn.epoch);
    to.set_map_version(cluster_.map().version());
    auto reply = co_await cluster_.endpoint().call(
        method, *cluster_.map().node_of(follower), request,
        {.timeout = work == Work::brief ? 2 * settings_.failure_timeout : settings_.deadline,
         .wanted = [&turn] { return turn.is_current(); },
         .requester = turn.requester});
    if (!reply) co_return drop(turn, follower, reply.error());
    co_return reply;
  }

  // Ends the turn's epoch, and has the coordinator start one without that holder.
  Failure drop(const Turn& turn, TargetId holder, const Error& why);

  // For a primary whose drive has failed it. Gives EREMCHG if another member can take over.
  Failure step_aside(const Turn& turn, const Error& why);

  // The same after a read, unless the reader can turn to another member by itself.
  Failure read_failed(GroupId group, TargetId target, const Error& why);

  // Why the target has lately stepped aside, if it has. Others then lead its other groups too.
  [[nodiscard]] Status standing_of(TargetId target) const;

  // Whether the target answers, and has not lately been dropped by us.
  Task<bool> is_worth_inviting(TargetId target);

  [[nodiscard]] ClusterView& cluster() const { return cluster_; }
  [[nodiscard]] const std::map<TargetId, ChunkStore*>& stores() const { return stores_; }
  [[nodiscard]] Schedulers& schedulers() { return schedulers_; }

  // Null unless the target is ours, sound, and in the map as it is now.
  [[nodiscard]] ChunkStore* store_of(TargetId target) const;

  // Woken by each new map, among other things.
  [[nodiscard]] WaitQueue& changed() { return changed_; }

 private:
  struct Group {
    uint64_t epoch = 0;
    bool broken = false;    // No change may start until there is a new epoch.
    Instant writable_from;  // When those that were dropped have stopped serving reads.
    uint64_t turns_epoch = 0;
    size_t turns = 0;
  };

  static Failure epoch_ended(const Turn& turn);
  [[nodiscard]] Failure not_served(GroupId group) const;

  void note_map(const ClusterMap& old);
  Task<Result<const pb::Copies*>> find(GroupId group, uint64_t map_version);
  std::optional<Turn> take_turn(GroupId group, TargetId target);
  void break_epoch(GroupId group, TargetId holder, const Error& why);
  Failure step_aside(GroupId group, TargetId target, const Error& why);
  Task<> ask_to_drop(GroupId group, uint64_t epoch, TargetId holder);

  ClusterView& cluster_;
  std::map<TargetId, ChunkStore*> stores_;
  Settings settings_;
  Schedulers schedulers_{cluster_, settings_};
  Instant started_ = now();
  std::map<GroupId, Group> groups_;  // Those that we hold or have held.
  std::map<TargetId, Instant> dropped_at_;
  std::map<TargetId, std::pair<Instant, Error>> stepped_aside_;
  WaitQueue changed_;
  Vouchers vouchers_{cluster_, settings_.failure_timeout, changed_};
};

}  // namespace weft
