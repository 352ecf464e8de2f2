#include "client/core/file/locks.h"

#include "client/core/client.h"

namespace weft::client {
namespace {

// Waits at the shard share their lane with other calls. Waiters beyond these poll.
constexpr size_t max_waiting = slots_per_lane / 2;
constexpr Duration poll_interval = 250ms;

}  // namespace

// If we cannot tell whether we have a lock, only the end of the session is sure to free it.
template <class Reply>
Task<Result<Reply>> Locks::change(Method<pb::FileLock, Reply> method, pb::FileLock lock) {
  const SessionId session = client_.session.id();
  auto reply = co_await client_.session.call(method, home_of(InodeId{lock.inode()}), lock);
  if (reply.failed_with(ETIMEDOUT)) client_.session.lose(session);
  co_return reply;
}

Task<Result<std::optional<pb::FileLock>>> Locks::test(FileRef file, pb::FileLock lock) {
  lock.set_inode(raw(file->id()));
  WEFT_CO_ASSIGN(pb::LockReply reply,
                 co_await client_.session.call(method::test_lock, home_of(file->id()), lock));
  if (!reply.has_conflict()) co_return std::nullopt;
  // A pid means something only on its own node.
  if (SessionId{reply.conflict().session()} != client_.session.id()) {
    reply.mutable_conflict()->set_pid(0);
  }
  co_return reply.conflict();
}

Task<Status> Locks::try_lock(FileRef file, pb::FileLock lock) {
  lock.set_inode(raw(file->id()));
  if (lock.type() == pb::FileLock::NONE) co_return co_await unlock(file, lock);
  WEFT_CO_TRY(co_await file->publish());  // The new lock may be a weaker one in an old one's place.

  const SessionId session = client_.session.id();
  WEFT_CO_ASSIGN(const pb::LockReply reply, co_await change(method::try_lock, lock));
  if (reply.has_conflict()) {
    // As on Linux, converting a flock drops the old one, or two readers could never become writers.
    if (lock.whole_file()) WEFT_CO_TRY(co_await unlock_all(file, true, lock.owner()));
    co_return fail(EAGAIN);
  }
  if (session != client_.session.id()) {
    WEFT_CO_TRY(file->health());
    co_return co_await try_lock(file, lock);
  }
  file->locks().set(std::move(lock));
  co_return co_await file->refresh();
}

Task<Status> Locks::lock(FileRef file, pb::FileLock lock, std::function<bool()> interrupted) {
  lock.set_inode(raw(file->id()));
  while (true) {
    Status status = co_await try_lock(file, lock);
    if (!status.failed_with(EAGAIN)) co_return status;
    if (interrupted()) co_return fail(EINTR);
    if (waiting_ == max_waiting) {
      co_await sleep_for(poll_interval);
      continue;
    }
    ++waiting_;
    status =
        co_await status_of(client_.session.call(method::await_lock, home_of(file->id()), lock));
    --waiting_;
    WEFT_CO_TRY(status);
  }
}

Task<Status> Locks::unlock_all(FileRef file, bool whole_file, uint64_t owner) {
  pb::FileLock lock;
  lock.set_inode(raw(file->id()));
  lock.set_whole_file(whole_file);
  lock.set_owner(owner);
  lock.set_last(UINT64_MAX);
  return unlock(std::move(file), std::move(lock));
}

Task<Status> Locks::unlock(FileRef file, pb::FileLock lock) {
  if (!file->locks().has_owner(lock.whole_file(), lock.owner())) co_return {};
  std::ignore = co_await file->publish();  // A failure is kept for close; the lock goes regardless.
  file->locks().set(lock);
  co_return co_await status_of(change(method::unlock, std::move(lock)));
}

}  // namespace weft::client
