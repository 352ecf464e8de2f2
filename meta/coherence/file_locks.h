#pragma once

#include <map>

#include "common/posix/lock_set.h"
#include "meta/coherence/sessions.h"

namespace weft::meta {

// flock and range locks on the inodes that are homed here. They live in memory; clients reclaim
// them after a restart.
class FileLocks : Pinned {
 public:
  FileLocks(Sessions& sessions, Endpoint& endpoint, const Settings& settings)
      : sessions_(sessions), endpoint_(endpoint), settings_(settings) {}

  Task<Result<pb::LockReply>> try_lock(Caller caller, pb::FileLock lock);
  Task<Result<pb::LockReply>> test_lock(Caller caller, pb::FileLock lock);
  Task<Result<pb::Empty>> await_lock(Caller caller, pb::FileLock lock);
  Task<Result<pb::Empty>> unlock(Caller caller, pb::FileLock lock);

  Status set(SessionId session, pb::FileLock lock);
  void drop_session(SessionId session);
  [[nodiscard]] bool holds_any(SessionId session) const;
  [[nodiscard]] std::map<SessionId, size_t> counts() const;

 private:
  struct Waiting : Link {
    pb::FileLock lock;
    WaitQueue worth_trying;
  };

  [[nodiscard]] const pb::FileLock* find_conflict(const pb::FileLock& lock) const;
  void wake_waiters(InodeId inode);

  Sessions& sessions_;
  Endpoint& endpoint_;
  const Settings& settings_;
  std::map<InodeId, LockSet> files_;
  size_t count_ = 0;
  Link waiting_;  // Oldest first.
};

}  // namespace weft::meta
