#include <fcntl.h>
#include <sys/file.h>

#include "client/fuse/filesystem.h"

namespace weft::fuse {
namespace {

pb::FileLock to_lock(const struct flock& range, uint64_t owner) {
  pb::FileLock lock;
  if (range.l_type == F_RDLCK) lock.set_type(pb::FileLock::SHARED);
  if (range.l_type == F_WRLCK) lock.set_type(pb::FileLock::EXCLUSIVE);
  lock.set_first(range.l_start);
  lock.set_last(range.l_len == 0 ? UINT64_MAX : range.l_start + range.l_len - 1);
  lock.set_owner(owner);
  lock.set_pid(range.l_pid);
  return lock;
}

struct flock to_range(const pb::FileLock& lock) {
  struct flock range{};
  range.l_type = lock.type() == pb::FileLock::SHARED ? F_RDLCK : F_WRLCK;
  range.l_start = static_cast<off_t>(lock.first());
  range.l_len = lock.last() == UINT64_MAX ? 0 : static_cast<off_t>(lock.last() - lock.first() + 1);
  range.l_pid = static_cast<pid_t>(lock.pid());
  return range;
}

}  // namespace

Task<Status> Filesystem::getlk(Request& request, InodeId /*inode*/, Info info, struct flock range) {
  WEFT_CO_ASSIGN(const auto conflict, co_await client_.locks.test(handle_of(info)->file,
                                                                  to_lock(range, info.lock_owner)));
  range.l_type = F_UNLCK;
  if (conflict) range = to_range(*conflict);
  request.reply(fuse_reply_lock, &range);
  co_return {};
}

Task<Status> Filesystem::setlk(Request& request, InodeId inode, Info info, struct flock range,
                               int wait) {
  const client::FileRef file = handle_of(info)->file;
  // An open file description's owner is its address, which this one may have from one just closed.
  co_await await_closes(inode);
  Status status = co_await take_lock(request, file, to_lock(range, info.lock_owner), wait != 0);
  if (file->locks().has_owner(false, info.lock_owner)) {
    lock_handles_[{inode, info.lock_owner}] = info.fh;
  }
  co_return status;
}

Task<Status> Filesystem::flock(Request& request, InodeId /*inode*/, Info info, int operation) {
  pb::FileLock lock;
  lock.set_whole_file(true);
  if ((operation & LOCK_SH) != 0) lock.set_type(pb::FileLock::SHARED);
  if ((operation & LOCK_EX) != 0) lock.set_type(pb::FileLock::EXCLUSIVE);
  lock.set_last(UINT64_MAX);
  // Not the kernel's owner, which is an address that a new file may have before this one's RELEASE.
  lock.set_owner(info.fh);
  return take_lock(request, handle_of(info)->file, std::move(lock), (operation & LOCK_NB) == 0);
}

Task<Status> Filesystem::take_lock(Request& request, client::FileRef file, pb::FileLock lock,
                                   bool wait) {
  // What was stored into a mapping under the lock is among the writes that giving it up publishes.
  if (mapping_writers_.contains(file->id()) && file->locks().is_weakened_by(lock)) {
    co_await kernel_.notifier.drop_pages(file->id(), 0, 0);
  }
  if (wait) {
    const auto interrupted = [&request] { return request.interrupted(); };
    WEFT_CO_TRY(co_await client_.locks.lock(file, lock, interrupted));
  } else {
    WEFT_CO_TRY(co_await client_.locks.try_lock(file, lock));
  }
  if (lock.type() != pb::FileLock::NONE) {
    kernel_.drop_attributes(file->id());
    co_await kernel_.pages.catch_up(file->id(), file->inode()->data_version());
  }
  co_return {};
}

}  // namespace weft::fuse
