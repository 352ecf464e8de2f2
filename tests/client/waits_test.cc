#include "client/fuse/trace/waits.h"

#include <gmock/gmock.h>

namespace weft::fuse {
namespace {

constexpr Instant at(int ms) { return Instant(1h) + (ms * 1ms); }

// Half of it is queue, and a quarter disk.
CallReport call_to(uint32_t target, int from_ms, int to_ms) {
  const Duration length = at(to_ms) - at(from_ms);
  return {.server = node_id(Role::storage, 0),
          .began = at(from_ms),
          .sent = at(from_ms),
          .ended = at(to_ms),
          .queued = length / 2,
          .served = length / 4,
          .target = TargetId{target}};
}

WaitSplit split_from(int began_ms, const std::vector<CallReport>& calls) {
  Waits waits(at(began_ms));
  for (const CallReport& call : calls) waits.add(call);
  return waits.split();
}

MATCHER_P4(is_in_ms, network, queue, disk, metadata, "") {
  const auto near = [](Duration part, double ms) { return abs(part - (ms * 1ms)) < 10ns; };
  return near(arg.network, network) && near(arg.queue, queue) && near(arg.disk, disk) &&
         near(arg.metadata, metadata);
}

TEST(Waits, ACallThatBeganEarlierCountsOnlyWhileTheOperationRan) {
  EXPECT_THAT(split_from(60, {call_to(1, 0, 100)}), is_in_ms(10, 20, 10, 0));
  EXPECT_THAT(split_from(60, {call_to(1, 0, 50)}), is_in_ms(0, 0, 0, 0));
}

TEST(Waits, OfCallsSideBySideTheLastToEndIsBlamed) {
  const WaitSplit split = split_from(0, {call_to(1, 1, 38), call_to(2, 2, 39), call_to(3, 1, 41)});
  EXPECT_EQ(split.target, TargetId{3});
  EXPECT_THAT(split, is_in_ms(10, 20, 10, 0));
}

TEST(Waits, CallsInTurnAddUpWithoutTheGapsAndTheLongestIsBlamed) {
  CallReport lookup = call_to(0, 50, 58);
  lookup.server = shard_node(ShardId{2});
  lookup.target.reset();
  const WaitSplit split = split_from(0, {call_to(1, 4, 44), lookup});
  EXPECT_EQ(split.target, TargetId{1});
  EXPECT_THAT(split, is_in_ms(12, 20, 10, 6));
}

TEST(Waits, AServerCannotClaimMoreThanTheRoundTrip) {
  CallReport call = call_to(1, 0, 10);
  call.sent = at(2);
  call.queued = call.served = 1h;
  EXPECT_THAT(split_of(call), is_in_ms(0, 0, 8, 0));
}

TEST(Waits, AServerThatSaysNothingShowsAsNetwork) {
  CallReport call = call_to(1, 0, 10);
  call.queued = call.served = 0ns;
  EXPECT_THAT(split_of(call), is_in_ms(10, 0, 0, 0));
}

}  // namespace
}  // namespace weft::fuse
