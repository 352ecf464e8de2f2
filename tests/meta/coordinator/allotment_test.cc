#include "meta/coordinator/allotment.h"

#include <gtest/gtest.h>

#include "meta/coordinator/admission.h"

namespace weft {
namespace {

class Allotment : public testing::Test {
 protected:
  Result<pb::AllotReply> storage(uint32_t targets, uint32_t least = 0) {
    pb::AllotRequest request;
    request.set_targets(targets);
    request.set_least_id(least);
    request.set_least_target(least);
    return allot_ids(map, request, copies, time);
  }

  pb::AllotReply meta(const std::string& host, const std::string& dir = "/a") {
    pb::AllotRequest request;
    request.set_host(host);
    request.set_dir(dir);
    return allot_ids(map, request, copies, time).value();
  }

  void announce(uint32_t id, uint32_t shard, const std::string& host) {
    pb::ServiceReport report;
    report.set_node(raw(node_id(Role::meta, id)));
    report.set_host(host);
    report.add_shards(shard);
    report.set_shard_copies(copies);
    map = with_server(map, report).value();
  }

  pb::ClusterMap map;
  uint32_t copies = 2;
  WallTime time{};
};

TEST_F(Allotment, NoIdIsGivenTwiceThoughItsServerNeverCame) {
  EXPECT_EQ(storage(3)->first_target(), 0U);
  time += 24h;
  const pb::AllotReply second = storage(1).value();
  EXPECT_EQ(second.id(), 1U);
  EXPECT_EQ(second.first_target(), 3U);
}

TEST_F(Allotment, IdsOfTheMapAndOfTheCallersConfigAreLeftAlone) {
  announce(7, 0, "one");
  map.add_targets()->set_id(40);
  EXPECT_EQ(meta("two").id(), 8U);
  const pb::AllotReply reply = storage(1, 20).value();
  EXPECT_EQ(reply.id(), 20U);
  EXPECT_EQ(reply.first_target(), 41U);
}

TEST_F(Allotment, ARefusalChangesNothing) {
  EXPECT_TRUE(storage(2, 65535).failed_with(ENOSPC));
  EXPECT_TRUE(storage(1, UINT32_MAX).failed_with(ENOSPC));
  EXPECT_TRUE(storage(UINT32_MAX).failed_with(EINVAL));
  EXPECT_EQ(map.ByteSizeLong(), 0U);
}

TEST_F(Allotment, CopiesOfAShardGoToDifferentHostsWhetherOrNotTheyHaveCome) {
  const pb::AllotReply first = meta("one");
  EXPECT_EQ(first.shard(), 0U);
  EXPECT_EQ(meta("one", "/b").shard(), 1U);
  announce(first.id(), 0, "one");
  EXPECT_EQ(meta("one", "/c").shard(), 2U);
  EXPECT_EQ(meta("two").shard(), 0U);
  EXPECT_EQ(meta("three").shard(), 1U);
}

TEST_F(Allotment, AHostThatAsksAgainOrGivesUpLeavesNoGapAmongTheShards) {
  copies = 1;
  EXPECT_EQ(meta("one").shard(), 0U);
  EXPECT_EQ(meta("one").shard(), 0U);
  time += promise_life + 1s;
  const pb::AllotReply later = meta("two");
  EXPECT_EQ(later.shard(), 0U);
  EXPECT_EQ(later.id(), 2U);
}

}  // namespace
}  // namespace weft
