#include "common/posix/lock_set.h"

#include <random>

#include <gtest/gtest.h>

namespace weft {
namespace {

pb::FileLock make_lock(uint64_t owner, pb::FileLock::Type type, uint64_t first, uint64_t last) {
  pb::FileLock lock;
  lock.set_owner(owner);
  lock.set_type(type);
  lock.set_first(first);
  lock.set_last(last);
  return lock;
}

TEST(LockSet, AgreesWithATableOfBytesAndKeepsRangesMerged) {
  constexpr size_t size = 24;
  constexpr size_t owners = 3;
  std::mt19937_64 random(1);
  std::array<std::array<pb::FileLock::Type, size>, owners> table{};
  LockSet set;
  for (int step = 0; step < 5000; ++step) {
    const uint64_t owner = random() % owners;
    const auto type = static_cast<pb::FileLock::Type>(random() % 3);
    const uint64_t first = random() % size;
    const uint64_t last = first + (random() % (size - first));
    const pb::FileLock lock = make_lock(owner, type, first, last);

    bool blocked = false;
    for (size_t other = 0; other < owners && type != pb::FileLock::NONE; ++other) {
      for (size_t at = first; at <= last && other != owner; ++at) {
        const auto held = table[other][at];
        blocked |= held != pb::FileLock::NONE && std::max(held, type) == pb::FileLock::EXCLUSIVE;
      }
    }
    if (type != pb::FileLock::NONE) ASSERT_EQ(set.find_conflict(lock) != nullptr, blocked) << step;
    if (blocked) continue;
    set.set(lock);
    for (size_t at = first; at <= last; ++at) table[owner][at] = type;

    size_t runs = 0;
    for (const auto& bytes : table) {
      for (size_t at = 0; at < size; ++at) {
        runs += bytes[at] != pb::FileLock::NONE && (at == 0 || bytes[at - 1] != bytes[at]) ? 1 : 0;
      }
    }
    ASSERT_EQ(set.locks().size(), runs) << step;
  }
}

TEST(LockSet, FlockAndRangeLocksNeverMeet) {
  LockSet set;
  set.set(make_lock(1, pb::FileLock::EXCLUSIVE, 0, UINT64_MAX));
  pb::FileLock whole = make_lock(2, pb::FileLock::EXCLUSIVE, 0, UINT64_MAX);
  EXPECT_NE(set.find_conflict(whole), nullptr);
  whole.set_whole_file(true);
  EXPECT_EQ(set.find_conflict(whole), nullptr);
}

}  // namespace
}  // namespace weft
