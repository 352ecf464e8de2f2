#include "meta/coherence/holds.h"

#include "common/proto/meta_methods.h"

namespace weft::meta {
namespace {

constexpr size_t max_holds_per_session = size_t{1} << 20;

// How often a recall looks whether the holder's session has ended meanwhile.
constexpr Duration recall_round = 1s;
constexpr Duration recall_pause = 20ms;

}  // namespace

Status Holds::check_room(SessionId session) const {
  const auto count = counts_.find(session);
  if (count == counts_.end() || count->second < max_holds_per_session) return {};
  return fail(ENFILE, "a client may have {} files of one shard open", max_holds_per_session);
}

void Holds::add(SessionId session, InodeId inode, uint64_t token, Mode mode) {
  if (holds_.try_emplace({inode, session, token}, State{.mode = mode}).second) ++counts_[session];
}

void Holds::release(SessionId session, const pb::Hold& hold) {
  if (hold.inode() != 0) {
    counts_[session] -= holds_.erase({InodeId{hold.inode()}, session, hold.token()});
    return;
  }
  counts_[session] -= std::erase_if(holds_, [&](const auto& item) {
    return item.first.session == session && item.first.token == hold.token();
  });
}

void Holds::drop_session(SessionId session) {
  std::erase_if(holds_, [session](const auto& item) { return item.first.session == session; });
  counts_.erase(session);
}

Task<Status> Holds::recall_conflicts(SessionId session, InodeId inode, Mode mode,
                                     Instant deadline) {
  return recall_writers(session, inode, mode, deadline, false);
}

Task<Status> Holds::recall_for_seal(InodeId inode, Instant deadline) {
  return recall_writers(SessionId{}, inode, pb::Hold::EXCLUSIVE_WRITE, deadline, true);
}

Task<Status> Holds::recall_writers(SessionId except, InodeId inode, Mode mode, Instant deadline,
                                   bool for_seal) {
  std::vector<Key> conflicts;
  for (auto hold = holds_.lower_bound({inode}); hold != holds_.end(); ++hold) {
    const auto& [key, held] = *hold;
    if (key.inode != inode) break;
    if (key.session != except && held.mode != pb::Hold::OPEN &&
        std::max(held.mode, mode) == pb::Hold::EXCLUSIVE_WRITE) {
      conflicts.push_back(key);
    }
  }
  TaskGroup recalls;
  for (const Key& key : conflicts) recalls.start(recall(key, deadline, for_seal));
  co_return co_await recalls.join();
}

Task<Status> Holds::recall(Key key, Instant deadline, bool for_seal) {
  pb::Hold request;
  request.set_inode(raw(key.inode));
  request.set_token(key.token);
  request.set_for_seal(for_seal);
  while (holds_.contains(key)) {
    if (now() >= deadline) co_return fail(ETIMEDOUT, "another client is still writing the file");
    if (const auto holder = sessions_.live(key.session)) {
      if (co_await endpoint_.call(method::recall_hold, (*holder)->node(), request,
                                  {.timeout = recall_round})) {
        if (const auto hold = holds_.find(key); hold != holds_.end()) {
          hold->second = {.mode = pb::Hold::OPEN, .recalled = true};
        }
        break;
      }
    }
    co_await sleep_for(recall_pause);
  }
  co_return {};
}

bool Holds::is_held(InodeId inode) const {
  const auto hold = holds_.lower_bound({inode});
  return hold != holds_.end() && hold->first.inode == inode;
}

std::set<SessionId> Holds::holders(InodeId inode) const {
  std::set<SessionId> sessions;
  for (auto hold = holds_.lower_bound({inode}); hold != holds_.end() && hold->first.inode == inode;
       ++hold) {
    sessions.insert(hold->first.session);
  }
  return sessions;
}

bool Holds::is_held_by_others(SessionId session, InodeId inode) const {
  return std::any_of(holds_.lower_bound({inode}),
                     holds_.upper_bound({inode, SessionId{UINT64_MAX}}),
                     [session](const auto& item) { return item.first.session != session; });
}

bool Holds::is_written(InodeId inode) const {
  for (auto hold = holds_.lower_bound({inode}); hold != holds_.end() && hold->first.inode == inode;
       ++hold) {
    if (hold->second.mode != pb::Hold::OPEN) return true;
  }
  return false;
}

Holds::Mode Holds::strongest(SessionId session, InodeId inode) const {
  Mode mode = pb::Hold::OPEN;
  for (auto hold = holds_.lower_bound({inode, session});
       hold != holds_.end() && hold->first.inode == inode && hold->first.session == session;
       ++hold) {
    mode = std::max(mode, hold->second.mode);
  }
  return mode;
}

bool Holds::writes_after(SessionId session, InodeId inode, uint64_t token) const {
  return std::any_of(holds_.upper_bound({inode, session, token}),
                     holds_.upper_bound({inode, session, UINT64_MAX}),
                     [](const auto& item) { return item.second.mode != pb::Hold::OPEN; });
}

bool Holds::writes_any(SessionId session) const {
  return std::ranges::any_of(holds_, [session](const auto& item) {
    return item.first.session == session && item.second.mode != pb::Hold::OPEN;
  });
}

std::vector<InodeId> Holds::written_by(SessionId session) const {
  std::vector<InodeId> inodes;
  for (const auto& [key, held] : holds_) {
    const bool wrote = held.mode != pb::Hold::OPEN || held.recalled;
    if (key.session == session && wrote) inodes.push_back(key.inode);
  }
  return inodes;
}

}  // namespace weft::meta
