#include "meta/coordinator/reshaping.h"

#include "common/cluster/cluster_map.h"
#include "tests/meta/coordinator/map_fixture.h"

namespace weft {
namespace {

using testing::ElementsAre;
using Map = pb::ClusterMap;

class Reshaping : public MapFixture {
 protected:
  Reshaping() { wishes_.copies = 1; }

  Status ask(const pb::ReshapeRequest& request) {
    WEFT_ASSIGN(map_, reshaped(map_, request));
    mend(map_, wishes_, conditions_);
    return {};
  }

  Status move_first(uint32_t from, uint32_t to) {
    pb::ReshapeRequest request;
    auto& move = *request.add_moves();
    move.set_group(1);
    move.add_from(from);
    move.add_to(to);
    return ask(request);
  }

  Status set_target(uint32_t id, Map::Duty duty, bool accept_data_loss = false) {
    pb::ReshapeRequest request;
    request.add_targets(id);
    request.set_duty(duty);
    request.set_accept_data_loss(accept_data_loss);
    return ask(request);
  }

  Status set_meta(uint32_t id, Map::Duty duty) {
    pb::ReshapeRequest request;
    request.add_metas(id);
    request.set_duty(duty);
    return ask(request);
  }

  // A start of a server of shard 0, whose config lists so many.
  Status start_meta(uint32_t id, uint32_t listed) {
    pb::ServiceReport report;
    report.set_node(raw(node_id(Role::meta, id)));
    report.add_shards(0);
    report.set_shard_copies(listed);
    report.set_incarnation(++starts_);
    WEFT_TRY(leave_out_retired(map_, report));
    WEFT_ASSIGN(map_, with_server(map_, report));
    mend(map_, wishes_, conditions_);
    heal();
    return {};
  }

  [[nodiscard]] const pb::Copies& shard() const { return map_.shards(0).copies(); }

  uint64_t starts_ = 0;
};

TEST_F(Reshaping, TheOldMemberGoesOnlyOnceTheNewOneIsEqualAndWell) {
  start(3);
  ASSERT_TRUE(move_first(0, 1));
  EXPECT_THAT(first().members(), ElementsAre(0));
  ASSERT_TRUE(move_first(0, 2));  // Planned from an older map.
  judge({{1, Condition::quiet}});
  heal();
  EXPECT_THAT(first().members(), ElementsAre(0, 1));
  judge({});
  EXPECT_THAT(first().members(), ElementsAre(1));
}

TEST_F(Reshaping, AMoveIsCalledOffForATargetThatIsLostOrFull) {
  start(3);
  ASSERT_TRUE(move_first(0, 1));
  judge({{1, Condition::down}});
  EXPECT_THAT(first().homes(), ElementsAre(1));
  judge({{1, Condition::lost}});
  EXPECT_THAT(first().homes(), ElementsAre(0));
  EXPECT_TRUE(move_first(0, 1).failed_with(EINVAL));

  conditions_.full_targets = {2};
  ASSERT_TRUE(move_first(0, 2));
  EXPECT_THAT(first().homes(), ElementsAre(0));
}

TEST_F(Reshaping, OnlyCancellingADrainCallsOffItsMoves) {
  start(2);
  ASSERT_TRUE(set_target(0, Map::DRAINING));
  ASSERT_TRUE(move_first(0, 1));
  pb::ReshapeRequest call_off;
  call_off.set_call_off(true);
  ASSERT_TRUE(ask(call_off));
  EXPECT_THAT(first().homes(), ElementsAre(1));
  ASSERT_TRUE(set_target(0, Map::SERVING));
  EXPECT_THAT(first().homes(), ElementsAre(0));
}

TEST_F(Reshaping, RetiringADeadTargetRebuildsItsCopiesAtOnce) {
  wishes_.copies = 2;
  start(4);
  EXPECT_TRUE(set_target(0, Map::RETIRED, true).failed_with(EBUSY));
  judge({{0, Condition::down}});
  ASSERT_TRUE(set_target(0, Map::RETIRED));
  heal();
  for (const auto& group : map_.groups()) {
    EXPECT_TRUE(is_in_sync(group.copies()) && !group.lost());
    EXPECT_FALSE(involves(group.copies(), 0));
  }
  EXPECT_TRUE(set_target(0, Map::SERVING).failed_with(EINVAL));
}

TEST_F(Reshaping, AnOnlyCopyIsGivenUpOnlyOnRequestAndItsIdCanBeUsedAgain) {
  start(2);
  judge({{0, Condition::down}});
  EXPECT_TRUE(set_target(0, Map::RETIRED).failed_with(ENODATA));
  ASSERT_TRUE(set_target(0, Map::RETIRED, true));
  EXPECT_TRUE(map_.groups(0).lost());
  EXPECT_THAT(ClusterMap(map_).storage_nodes(), ElementsAre(node_id(Role::storage, 1)));

  conditions_ = {};
  join(0, 2, 2);
  const ClusterMap map(map_);
  for (const auto& [id, target] : map.targets()) {
    EXPECT_EQ(target.groups.at("").size(), groups_per_target);
    for (const GroupId group : target.groups.at("")) EXPECT_FALSE(map.is_lost(group));
  }
}

TEST_F(Reshaping, AShardMovesToANewServerWhateverTheOldConfigsSay) {
  ASSERT_TRUE(start_meta(0, 1));
  EXPECT_TRUE(set_meta(0, Map::DRAINING).failed_with(EBUSY));
  ASSERT_TRUE(start_meta(1, 2));
  ASSERT_TRUE(start_meta(0, 1));
  EXPECT_THAT(shard().homes(), ElementsAre(0, 1));

  ASSERT_TRUE(set_meta(0, Map::DRAINING));
  ASSERT_TRUE(start_meta(0, 2));
  ASSERT_TRUE(start_meta(1, 2));
  EXPECT_THAT(shard().members(), ElementsAre(1));
  EXPECT_TRUE(is_in_sync(shard()));

  ASSERT_TRUE(set_meta(0, Map::RETIRED));
  EXPECT_TRUE(start_meta(0, 2).failed_with(EMEDIUMTYPE));
  conditions_.metas = {{1, Condition::down}};
  judge({});
  EXPECT_TRUE(set_meta(1, Map::RETIRED).failed_with(ENODATA));
}

TEST_F(Reshaping, AJoiningHostAddsACopyToAFullShardOnlyIfItWasAllottedOne) {
  ASSERT_TRUE(start_meta(0, 1));
  EXPECT_TRUE(start_meta(1, 1).failed_with(EEXIST));
  map_.mutable_allotments()->add_promises()->set_meta(1);
  ASSERT_TRUE(start_meta(1, 1));
  ASSERT_TRUE(start_meta(0, 1));
  EXPECT_THAT(shard().homes(), ElementsAre(0, 1));

  ASSERT_TRUE(set_meta(0, Map::DRAINING));
  EXPECT_THAT(shard().members(), ElementsAre(1));
  EXPECT_EQ(shard().wanted(), 1U);
}

}  // namespace
}  // namespace weft
