#include "meta/coordinator/mending.h"

#include "tests/meta/coordinator/map_fixture.h"

namespace weft {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Pair;

using Mending = MapFixture;

TEST_F(Mending, CopiesGoToOtherHostsAndSpreadEvenly) {
  start(6);
  std::map<uint32_t, int> held;
  for (const auto& group : map_.groups()) {
    ASSERT_TRUE(is_in_sync(group.copies()));
    EXPECT_NE(group.copies().members(0) / 2, group.copies().members(1) / 2);
    for (const uint32_t member : group.copies().members()) ++held[member];
  }
  EXPECT_THAT(held, Each(Pair(testing::_, 2 * groups_per_target)));
}

TEST_F(Mending, HostsThatJoinOneByOneEndWithEqualSharesOnDifferentHosts) {
  for (uint32_t id = 0; id < 6; ++id) {
    join(id);
    deal_partners_again(map_, conditions_);
    heal();
  }
  heal();
  std::map<uint32_t, int> held;
  for (const auto& group : map_.groups()) {
    ASSERT_TRUE(is_in_sync(group.copies()));
    EXPECT_NE(group.copies().members(0) / 2, group.copies().members(1) / 2);
    for (const uint32_t member : group.copies().members()) ++held[member];
  }
  EXPECT_THAT(held, Each(Pair(testing::_, 2 * groups_per_target)));
}

TEST_F(Mending, AMemberGoesOnlyForOneThatIsWellAndTheLastStays) {
  start(2);
  judge({{0, Condition::down}, {1, Condition::quiet}});
  EXPECT_THAT(first().members(), ElementsAre(0, 1));
  judge({{0, Condition::down}});
  EXPECT_THAT(first().members(), ElementsAre(1));
  judge({{1, Condition::lost}});
  EXPECT_THAT(first().members(), ElementsAre(1));
  EXPECT_TRUE(try_join(1, 2, 2).failed_with(EMEDIUMTYPE));
}

TEST_F(Mending, WhatARestartLostCountsOnlyIfNoOtherMemberKeptRunning) {
  start(2);
  join(0, 2);
  EXPECT_THAT(first().members(), ElementsAre(1, 0));
  EXPECT_EQ(map_.targets(0).endings(0).state(), pb::Ending::OPEN);
  heal();
  EXPECT_EQ(map_.targets(0).endings(0).state(), pb::Ending::COVERED);
  EXPECT_THAT(first().members(), ElementsAre(0, 1));

  join(0, 3);
  join(1, 2);
  EXPECT_EQ(map_.targets(0).endings(1).state(), pb::Ending::FINAL);
  EXPECT_TRUE(try_join(0, 2, 1).failed_with(ESTALE));
}

TEST_F(Mending, ALostTargetsCopiesGetNewHomesOnManyOthers) {
  start(6);
  judge({{0, Condition::lost}});
  std::set<uint32_t> new_homes;
  for (const auto& group : map_.groups()) {
    EXPECT_FALSE(lists(group.copies().homes(), 0));
    for (const uint32_t home : group.copies().homes()) {
      if (!takes_writes(group.copies(), home)) new_homes.insert(home);
    }
  }
  EXPECT_GE(new_homes.size(), 4);
}

}  // namespace
}  // namespace weft
