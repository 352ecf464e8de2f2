#include "meta/coordinator/move_plan.h"

#include "common/runtime/units.h"
#include "meta/coordinator/reshaping.h"
#include "tests/meta/coordinator/map_fixture.h"
#include "tools/sim/core/timeline.h"

namespace weft {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

constexpr uint64_t plenty = 1024 * gib;

class MovePlan : public MapFixture {
 protected:
  // Each row of groups holds the stripes of one file, of up to twice the least size.
  void fill(uint32_t targets, uint32_t copies, uint64_t seed = 1) {
    map_.Clear();
    holdings_ = {};
    wishes_.copies = copies;
    start(targets);
    SeededRandom random(seed);
    std::vector<uint64_t> sizes(groups_per_target);
    for (uint64_t& size : sizes) size = gib + random.below(gib);
    for (const auto& group : map_.groups()) {
      const uint64_t row = (group.id() - 1) % groups_per_target;
      holdings_.groups[group.id()] = {.bytes = sizes[row], .largest = {row}};
    }
    for (uint32_t id = 0; id < targets; ++id) holdings_.targets[id] = {.free_bytes = plenty};
  }

  void add(uint32_t id) {
    join(id);
    heal();
    holdings_.targets[id] = {.free_bytes = plenty};
  }

  // Gives the bytes that they copy.
  double make(const Moves& moves) {
    pb::ReshapeRequest request;
    request.mutable_moves()->Add(moves.begin(), moves.end());
    map_ = reshaped(map_, request).value();
    double bytes = 0;
    for (const auto& group : map_.groups()) {
      for (const uint32_t home : group.copies().homes()) {
        if (!lists(group.copies().members(), home)) bytes += size_of(group);
      }
    }
    heal();
    return bytes;
  }

  Result<Moves> drain(int target) {
    map_.mutable_targets(target)->set_duty(pb::ClusterMap::DRAINING);
    return plan_drain(map_, holdings_);
  }

  [[nodiscard]] double size_of(const pb::ClusterMap::Group& group) const {
    return static_cast<double>(holdings_.bytes_of(group.id()));
  }

  [[nodiscard]] std::vector<double> loads() const {
    std::vector<double> bytes(map_.targets_size());
    for (const auto& group : map_.groups()) {
      for (const uint32_t member : group.copies().members()) bytes[member] += size_of(group);
    }
    return bytes;
  }

  void expect_hosts_differ() const {
    for (const auto& group : map_.groups())
      EXPECT_NE(group.copies().members(0) / 2, group.copies().members(1) / 2);
  }

  Holdings holdings_;
};

TEST_F(MovePlan, FromFourToSixEndsEvenAndMovesLittleMoreThanItMust) {
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    SCOPED_TRACE(seed);
    fill(4, 1 + (seed % 2), seed);
    const double mean = loads()[0] * 4 / 6;
    add(4);
    add(5);
    EXPECT_LE(make(plan_rebalance(map_, holdings_)), 1.05 * 2 * mean);
    for (const double load : loads()) EXPECT_NEAR(load, mean, 0.1 * mean);
    if (wishes_.copies == 2) expect_hosts_differ();
    EXPECT_THAT(plan_rebalance(map_, holdings_), IsEmpty());
  }
}

TEST_F(MovePlan, AFilesStripesStayOnDistinctTargets) {
  fill(4, 1);
  add(4);
  add(5);
  make(plan_rebalance(map_, holdings_));
  std::set<std::pair<uint64_t, uint32_t>> stripes;
  for (const auto& [id, group] : holdings_.groups)
    stripes.emplace(group.largest[0], map_.groups(id - 1).copies().members(0));
  EXPECT_EQ(stripes.size(), holdings_.groups.size());
}

TEST_F(MovePlan, ALargerTargetTakesMoreAndAFullOneNothing) {
  fill(2, 1);
  const auto used = static_cast<uint64_t>(loads()[0]);
  add(2);
  add(3);
  holdings_.targets = {{0, {.free_bytes = used, .filesystem = 1}},
                       {1, {.free_bytes = used, .filesystem = 2}},
                       {2, {.free_bytes = 4 * used, .filesystem = 3}},
                       {3, {.free_bytes = 0, .filesystem = 4}}};
  make(plan_rebalance(map_, holdings_));
  EXPECT_NEAR(loads()[2] / loads()[0], 2, 0.3);
  EXPECT_EQ(loads()[3], 0);
}

TEST_F(MovePlan, AGroupStaysInItsPool) {
  fill(2, 1);
  for (int id = 0; id < 2; ++id) map_.mutable_targets(id)->add_pools("flash");
  for (auto& group : *map_.mutable_groups()) group.set_pool("flash");
  add(2);
  EXPECT_THAT(plan_rebalance(map_, holdings_), IsEmpty());
  make(drain(0).value());
  EXPECT_EQ(loads()[2], 0);
  EXPECT_THAT(drain(1).error().cause, HasSubstr("no other target in pool flash"));
}

TEST_F(MovePlan, ADrainMovesThatTargetsCopiesAloneAndSpreadsThem) {
  fill(6, 2);
  const std::vector<double> before = loads();
  EXPECT_EQ(make(drain(0).value()), before[0]);
  for (const auto& group : map_.groups()) EXPECT_FALSE(involves(group.copies(), 0));
  expect_hosts_differ();
  for (int id = 1; id < 6; ++id) EXPECT_NEAR(loads()[id], before[0] * 6 / 5, before[0] / 10);
}

TEST_F(MovePlan, ADrainNeedsAServerForEachCopyAndRoom) {
  fill(2, 2);
  EXPECT_THAT(drain(0).error().cause, HasSubstr("on a server without a copy"));
  fill(2, 1);
  holdings_.targets[1] = {.free_bytes = 5 * gib, .filesystem = 1};
  EXPECT_THAT(drain(0).error().cause, HasSubstr("has room"));
}

}  // namespace
}  // namespace weft
