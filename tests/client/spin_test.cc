#include "client/fuse/spin.h"

#include <gtest/gtest.h>

namespace weft::fuse {
namespace {

// Gives the time of the last one.
Instant request_every(Duration gap, Spin& spin, Instant time) {
  for (int count = 0; count < 10; ++count) {
    spin.start(time);
    time += gap;
    spin.note_request(time);
  }
  spin.start(time);
  return time;
}

TEST(Spin, PollsOnlyWhileThatWouldCatchTheRequests) {
  Spin spin;
  Instant time = request_every(50us, spin, Instant(1h));
  EXPECT_TRUE(spin.is_on(time + 50us));
  EXPECT_FALSE(spin.is_on(time + Spin::longest));
  time = request_every(1ms, spin, time);
  EXPECT_FALSE(spin.is_on(time));
}

TEST(Spin, StopsYieldingForAWhileAfterLosingATimeSlice) {
  Spin spin;
  const Instant time(1h);
  spin.note_yield(time - 100us, time);
  EXPECT_TRUE(spin.may_yield(time));
  spin.note_yield(time - 3ms, time);
  EXPECT_FALSE(spin.may_yield(time + 100ms));
  EXPECT_TRUE(spin.may_yield(time + 200ms));
  spin.note_yield(time - 1min, time);
  EXPECT_TRUE(spin.may_yield(time + 1s));
}

}  // namespace
}  // namespace weft::fuse
