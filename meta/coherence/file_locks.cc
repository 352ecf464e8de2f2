#include "meta/coherence/file_locks.h"

#include "common/proto/meta_methods.h"

namespace weft::meta {
namespace {

constexpr size_t max_locks_per_file = 16384;
constexpr size_t max_locks = size_t{1} << 19;

// A waiter that was woken may have gone, so the others look again this often.
constexpr Duration wait_round = 500ms;
constexpr Duration settle_timeout = 500ms;
constexpr int max_settles = 64;

}  // namespace

Task<Result<pb::LockReply>> FileLocks::test_lock(Caller caller, pb::FileLock lock) {
  WEFT_CO_TRY(co_await sessions_.await_reclaims(now() + settings_.deadline));
  lock.set_session(raw(caller.session));

  // A close frees a lock only after it has returned, so each holder in the way is asked first.
  std::set<uint64_t> asked;
  const pb::FileLock* holder = nullptr;
  while ((holder = find_conflict(lock)) != nullptr && asked.size() < max_settles &&
         asked.insert(holder->session()).second) {
    if (const auto session = sessions_.live(SessionId{holder->session()})) {
      pb::InodeRequest request;
      request.set_inode(lock.inode());
      std::ignore = co_await endpoint_.call(method::settle, (*session)->node(), request,
                                            {.timeout = settle_timeout});
    }
  }
  pb::LockReply reply;
  if (holder != nullptr) *reply.mutable_conflict() = *holder;
  co_return reply;
}

Task<Result<pb::LockReply>> FileLocks::try_lock(Caller caller, pb::FileLock lock) {
  WEFT_CO_ASSIGN(pb::LockReply reply, co_await test_lock(caller, lock));
  if (!reply.has_conflict()) WEFT_CO_TRY(set(caller.session, std::move(lock)));
  co_return reply;
}

Task<Result<pb::Empty>> FileLocks::await_lock(Caller caller, pb::FileLock lock) {
  lock.set_session(raw(caller.session));
  if (find_conflict(lock) != nullptr) {
    Waiting waiting;
    waiting.lock = std::move(lock);
    waiting_.push_back(waiting);
    co_await waiting.worth_trying.wait_until(now() + wait_round);
  }
  co_return pb::Empty();
}

Task<Result<pb::Empty>> FileLocks::unlock(Caller caller, pb::FileLock lock) {
  // Or the reclaim, which may be on its way, would bring the lock back.
  WEFT_CO_TRY(co_await sessions_.await_reclaim_of(caller.session, now() + settings_.deadline));
  lock.set_type(pb::FileLock::NONE);
  WEFT_CO_TRY(set(caller.session, std::move(lock)));
  co_return pb::Empty();
}

Status FileLocks::set(SessionId session, pb::FileLock lock) {
  WEFT_TRY(sessions_.live(session));
  if (lock.first() > lock.last()) return fail(EINVAL, "the lock's range ends before it starts");
  lock.set_session(raw(session));

  const InodeId inode{lock.inode()};
  LockSet& file = files_[inode];
  const size_t before = file.locks().size();
  const bool frees_all = lock.type() == pb::FileLock::NONE && lock.first() == 0;
  const bool room = frees_all || (before < max_locks_per_file && count_ < max_locks);
  if (room) file.set(std::move(lock));
  count_ += file.locks().size() - before;
  if (file.empty()) files_.erase(inode);
  if (!room) return fail(ENOLCK, "the file or its shard has too many locks");
  wake_waiters(inode);
  return {};
}

void FileLocks::drop_session(SessionId session) {
  std::vector<InodeId> freed;
  for (auto& [inode, file] : files_) {
    const size_t before = file.locks().size();
    file.drop_session(raw(session));
    count_ -= before - file.locks().size();
    if (file.locks().size() < before) freed.push_back(inode);
  }
  std::erase_if(files_, [](const auto& item) { return item.second.empty(); });
  for (const InodeId inode : freed) wake_waiters(inode);
}

bool FileLocks::holds_any(SessionId session) const {
  return std::ranges::any_of(files_, [session](const auto& item) {
    return std::ranges::count(item.second.locks(), raw(session), &pb::FileLock::session) > 0;
  });
}

std::map<SessionId, size_t> FileLocks::counts() const {
  std::map<SessionId, size_t> counts;
  for (const auto& [inode, file] : files_) {
    for (const pb::FileLock& lock : file.locks()) ++counts[SessionId{lock.session()}];
  }
  return counts;
}

const pb::FileLock* FileLocks::find_conflict(const pb::FileLock& lock) const {
  const auto file = files_.find(InodeId{lock.inode()});
  return file == files_.end() ? nullptr : file->second.find_conflict(lock);
}

// Wakes the oldest waiters that could all have their locks together, and no herd behind them.
void FileLocks::wake_waiters(InodeId inode) {
  LockSet woken;
  for (Link* link = &waiting_.front(); link != &waiting_; link = &link->front()) {
    auto& waiting = static_cast<Waiting&>(*link);
    if (InodeId{waiting.lock.inode()} != inode || find_conflict(waiting.lock) != nullptr ||
        woken.find_conflict(waiting.lock) != nullptr) {
      continue;
    }
    woken.set(waiting.lock);
    waiting.worth_trying.wake_all();
  }
}

}  // namespace weft::meta
