#pragma once

#include "server/replication/copier.h"

namespace weft {

// Looks after one target's groups. Where it leads, it invites the homes that are missing, and makes
// the followers equal to it while writes go on. Between rounds it clears the target's leftovers.
class Healer : Pinned {
 public:
  Healer(Roster& roster, Copier& copier, TargetId target, const Settings& settings)
      : roster_(roster), copier_(copier), target_(target), bytes_per_second_(settings.heal_rate) {}

  void start() { spawn(keep_healing()); }

  [[nodiscard]] uint64_t healed_bytes() const { return healed_bytes_; }

  // The latest map by which it has freed all that it may.
  [[nodiscard]] uint64_t freed_version() const { return freed_version_; }

 private:
  using Turn = Roster::Turn;

  Task<> keep_healing();
  [[nodiscard]] std::vector<GroupId> led_groups() const;
  Task<bool> invite();
  Task<bool> heal_groups();
  Task<Status> heal_group(GroupId group, pb::EditCopiesRequest& healed);
  Task<Status> heal_follower(const Turn& turn, TargetId follower);
  Task<Status> heal_data(const Turn& turn, TargetId follower, DataKey data, bool cuts,
                         Semaphore::Permit permit);
  Task<Status> heal_chunk(const Turn& turn, TargetId follower, ChunkKey key,
                          Semaphore::Permit permit);
  [[nodiscard]] uint64_t rate_for(GroupId group) const;

  Roster& roster_;
  Copier& copier_;
  TargetId target_;
  uint64_t bytes_per_second_;
  Semaphore data_window_{8};
  Semaphore chunk_window_{4};
  Instant next_copy_;
  uint64_t healed_bytes_ = 0;
  uint64_t freed_version_ = 0;
};

}  // namespace weft
