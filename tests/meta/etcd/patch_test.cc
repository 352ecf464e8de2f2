#include "meta/etcd/patch.h"

#include <gtest/gtest.h>

#include "common/proto/cluster.pb.h"
#include "tools/sim/core/timeline.h"

namespace weft::etcd {
namespace {

void change_at_random(pb::ClusterMap& map, SeededRandom& random) {
  auto& groups = *map.mutable_groups();
  const auto any = [&] { return static_cast<int>(random.next() % groups.size()); };
  switch (groups.empty() ? 0 : random.next() % 5) {
    case 0:
    case 1:
      return groups.Add()->set_id(random.next() % 8);  // Some are alike.
    case 2:
      return groups.DeleteSubrange(any(), 1);
    case 3:
      return groups.SwapElements(any(), any());
    default:
      return groups[any()].mutable_copies()->set_epoch(random.next());
  }
}

TEST(Patch, MakesTheNewBytesFromTheOld) {
  SeededRandom random(1);
  pb::ClusterMap map;
  std::string before;
  for (int round = 0; round < 500; ++round) {
    for (uint64_t changes = random.next() % 4; changes > 0; --changes)
      change_at_random(map, random);
    std::string after = map.SerializeAsString();
    if (round % 7 == 0) after.resize(random.next() % (after.size() + 3));  // No message at all.
    ASSERT_EQ(apply_patch(before, make_patch(before, after), after.size()).value(), after) << round;
    before = std::move(after);
  }
}

TEST(Patch, IsRefusedIfItDoesNotFitOrMakesTooMuch) {
  pb::ClusterMap map;
  map.add_groups()->set_pool("a pool with a long name");
  const std::string bytes = map.SerializeAsString();
  const std::string patch = make_patch(bytes, bytes + bytes);
  EXPECT_EQ(apply_patch(bytes, patch, 2 * bytes.size()).value(), bytes + bytes);
  EXPECT_TRUE(apply_patch(bytes, patch, (2 * bytes.size()) - 1).failed_with(EBADMSG));
  EXPECT_TRUE(apply_patch(bytes.substr(1), patch, SIZE_MAX).failed_with(EBADMSG));
  EXPECT_TRUE(apply_patch(bytes, patch.substr(0, patch.size() - 1), SIZE_MAX).failed_with(EBADMSG));
}

}  // namespace
}  // namespace weft::etcd
