#include "common/posix/lock_set.h"

#include <algorithm>

namespace weft {
namespace {

bool same_owner(const pb::FileLock& a, const pb::FileLock& b) {
  return a.whole_file() == b.whole_file() && a.session() == b.session() && a.owner() == b.owner();
}

bool overlap(const pb::FileLock& a, const pb::FileLock& b) {
  return a.first() <= b.last() && b.first() <= a.last();
}

bool touch(const pb::FileLock& a, const pb::FileLock& b) {
  return overlap(a, b) || (b.first() > 0 && a.last() == b.first() - 1) ||
         (a.first() > 0 && b.last() == a.first() - 1);
}

}  // namespace

bool conflict(const pb::FileLock& a, const pb::FileLock& b) {
  return a.whole_file() == b.whole_file() && !same_owner(a, b) && overlap(a, b) &&
         (a.type() == pb::FileLock::EXCLUSIVE || b.type() == pb::FileLock::EXCLUSIVE);
}

const pb::FileLock* LockSet::find_conflict(const pb::FileLock& wanted) const {
  const auto found = std::ranges::find_if(
      locks_, [&](const pb::FileLock& held) { return conflict(held, wanted); });
  return found == locks_.end() ? nullptr : &*found;
}

void LockSet::set(pb::FileLock lock) {
  std::vector<pb::FileLock> kept;
  for (pb::FileLock& held : locks_) {
    if (same_owner(held, lock) && held.type() == lock.type() && touch(held, lock)) {
      lock.set_first(std::min(lock.first(), held.first()));
      lock.set_last(std::max(lock.last(), held.last()));
    } else if (same_owner(held, lock) && overlap(held, lock)) {
      if (held.first() < lock.first()) kept.emplace_back(held).set_last(lock.first() - 1);
      if (held.last() > lock.last()) kept.emplace_back(held).set_first(lock.last() + 1);
    } else {
      kept.push_back(std::move(held));
    }
  }
  if (lock.type() != pb::FileLock::NONE) kept.push_back(std::move(lock));
  std::ranges::sort(kept, {}, &pb::FileLock::first);
  locks_ = std::move(kept);
}

void LockSet::drop_session(uint64_t session) {
  std::erase_if(locks_, [session](const pb::FileLock& lock) { return lock.session() == session; });
}

bool LockSet::is_weakened_by(const pb::FileLock& lock) const {
  return lock.type() != pb::FileLock::EXCLUSIVE &&
         std::ranges::any_of(locks_, [&lock](const pb::FileLock& held) {
           return held.type() == pb::FileLock::EXCLUSIVE && same_owner(held, lock) &&
                  overlap(held, lock);
         });
}

bool LockSet::has_owner(bool whole_file, uint64_t owner) const {
  return std::ranges::any_of(locks_, [&](const pb::FileLock& lock) {
    return lock.whole_file() == whole_file && lock.owner() == owner;
  });
}

}  // namespace weft
