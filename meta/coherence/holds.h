#pragma once

#include <map>

#include "meta/coherence/sessions.h"

namespace weft::meta {

// Which sessions have a file open, and which may write it. Unlike a lease, a writing hold does not
// lapse: its holder gives it back, or loses its session and is fenced.
class Holds : Pinned {
 public:
  using Mode = pb::Hold::Mode;

  Holds(Sessions& sessions, Endpoint& endpoint) : sessions_(sessions), endpoint_(endpoint) {}

  // Fails with ENFILE when a client has too many.
  [[nodiscard]] Status check_room(SessionId session) const;
  void add(SessionId session, InodeId inode, uint64_t token, Mode mode);
  void release(SessionId session, const pb::Hold& hold);
  void drop_session(SessionId session);

  // Returns once no other session's hold stands in the way of this mode.
  Task<Status> recall_conflicts(SessionId session, InodeId inode, Mode mode, Instant deadline);

  // Returns once no session may write the file, and none has a write under way.
  Task<Status> recall_for_seal(InodeId inode, Instant deadline);

  [[nodiscard]] bool is_held(InodeId inode) const;
  [[nodiscard]] std::set<SessionId> holders(InodeId inode) const;
  [[nodiscard]] bool is_held_by_others(SessionId session, InodeId inode) const;
  [[nodiscard]] bool is_written(InodeId inode) const;
  [[nodiscard]] Mode strongest(SessionId session, InodeId inode) const;
  [[nodiscard]] bool writes_after(SessionId session, InodeId inode, uint64_t token) const;
  [[nodiscard]] bool writes_any(SessionId session) const;

  // Also where its hold was recalled: only the release tells of blocks that were never published.
  [[nodiscard]] std::vector<InodeId> written_by(SessionId session) const;

 private:
  struct Key {
    InodeId inode{};
    SessionId session{};
    uint64_t token = 0;

    auto operator<=>(const Key&) const = default;
  };

  struct State {
    Mode mode = pb::Hold::OPEN;
    bool recalled = false;  // It was a writing one.
  };

  Task<Status> recall_writers(SessionId except, InodeId inode, Mode mode, Instant deadline,
                              bool for_seal);
  Task<Status> recall(Key key, Instant deadline, bool for_seal);

  Sessions& sessions_;
  Endpoint& endpoint_;
  std::map<Key, State> holds_;
  std::map<SessionId, size_t> counts_;
};

}  // namespace weft::meta
