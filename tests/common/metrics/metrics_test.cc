#include <gmock/gmock.h>

#include "common/metrics/sheet.h"
#include "common/metrics/source.h"

namespace weft::metrics {
namespace {

class SteppedClock final : public Clock {
 public:
  Instant now() override { return time; }
  WallTime wall_time() override { return {}; }
  uint64_t random() override { return 0; }

  Instant time;
};

class Metrics : public testing::Test {
 protected:
  void run(Meter& meter, Duration taking, int error = 0) {
    const Instant began = meter.begin();
    clock_.time += taking;
    meter.end(began, error);
  }

  SteppedClock clock_;
  Reactor reactor_{clock_};
  Reactor::Scope scope_{reactor_};
};

Sheet::Sample sample_of(const Sheet& sheet, const Family& family, const Labels& labels = {}) {
  return sheet.columns().at(family.name).samples.at(labels);
}

TEST_F(Metrics, ABucketHoldsItsBoundAndNothingAbove) {
  Meter meter;
  for (const Duration taken : std::initializer_list<Duration>{0ns, 10us, 10us + 1ns, 30s, 24h}) {
    run(meter, taken);
  }
  EXPECT_THAT(meter.latency.buckets,
              testing::ElementsAre(2, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1));
  EXPECT_NEAR(meter.latency.seconds, 86430.00002, 1e-6);
}

TEST_F(Metrics, APeersErrnosCannotMakeAMeterGrow) {
  Meter meter;
  for (int code = -5; code <= UINT16_MAX; ++code) run(meter, 1us, code);
  EXPECT_EQ(meter.errors.size(), Meter::max_errno);
}

TEST_F(Metrics, TheReactorsOfAProcessAddUpAndFaultsStartAtZero) {
  Sheet sum;
  for (const int error : {EIO, ENOENT}) {
    Meters meters;
    meters.of(1, "unused");
    run(meters.of(2, "read"), 1ms, error);
    meters.of(2, "read").begin();
    Sheet reactor;
    reactor.add(requests, meters);
    sum.add(reactor);
  }
  const Labels read{{"method", "read"}};
  EXPECT_EQ(sum.columns().at(requests.duration.name).samples.size(), 1U);
  EXPECT_EQ(sample_of(sum, requests.duration, read).latency.buckets[4], 2U);
  EXPECT_EQ(sample_of(sum, requests.running, read).value, 2);
  EXPECT_EQ(sample_of(sum, requests.errors, {{"method", "read"}, {"error", "ENOENT"}}).value, 1);
  EXPECT_EQ(sample_of(sum, requests.faults, {{"error", "EIO"}}).value, 1);
  EXPECT_EQ(sample_of(sum, requests.faults, {{"error", "ENOSPC"}}).value, 0);
  EXPECT_FALSE(sum.columns().at(requests.faults.name).samples.contains({{"error", "ENOENT"}}));
}

TEST_F(Metrics, ASourceIsAskedOnlyOnItsThreadAndWhileItLives) {
  const auto writing = [](double value) {
    return [value](Sheet& sheet) { sheet.add(mount_handles, value); };
  };
  const Source living(writing(1));
  {
    const Source dead(writing(10));
  }
  Sheet here;
  Sheet elsewhere;
  Source::write_all(here);
  std::thread(Source::write_all, std::ref(elsewhere)).join();
  EXPECT_EQ(sample_of(here, mount_handles).value, 1);
  EXPECT_TRUE(elsewhere.columns().empty());
}

}  // namespace
}  // namespace weft::metrics
