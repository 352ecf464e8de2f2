#include <gmock/gmock.h>

#include "tools/doctor/diagnosis.h"
#include "tools/doctor/tally.h"
#include "tools/doctor/wait_share.h"

namespace weft::doctor {
namespace {

using State = Glimpse::State;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr Instant start{1h};

Stretch waiting(Duration from, Duration to, double share) {
  return {.from = start + from,
          .to = start + to,
          .waited = std::chrono::duration_cast<Duration>((to - from) * share)};
}

TEST(WaitShare, EqualRanksGiveTheirMeanAndIdleThreadsDoNotThinItOut) {
  WaitShare share(start);
  for (uint32_t thread = 1; thread <= 20; ++thread) {
    share.add(thread, 0, waiting(0s, 10s, thread <= 4 ? 0.4 : 0));
  }
  const Waiting found = share.finish(start + 10s);
  EXPECT_NEAR(found.share, 0.4, 1e-6);
  EXPECT_NEAR(found.threads, 4, 1e-6);
}

TEST(WaitShare, WorkersCountOnlyWhileTheirParentDoesNotCompute) {
  WaitShare share(start);
  share.add(1, 0, {.from = start, .to = start + 10s, .computing = 7s});
  for (const uint32_t worker : {2, 3}) share.add(worker, 1, waiting(0s, 10s, 0.9));
  share.add(2, 0, waiting(9999ms, 10s, 1));
  EXPECT_NEAR(share.finish(start + 10s).share, 0.3, 1e-6);
}

TEST(WaitShare, ProcessesThatFollowOneAnotherAddUpOverAnHour) {
  WaitShare share(start);
  for (uint32_t step = 0; step < 36000; ++step) {
    share.add(step + 1, 0, waiting(step * 100ms, (step + 1) * 100ms, 0.5));
  }
  EXPECT_NEAR(share.finish(start + 1h).share, 0.5, 1e-6);
}

TEST(ThreadWait, TheWayToTheMountCountsAndASleepElsewhereDoesNot) {
  ThreadWait wait({.at = start});
  for (int i = 0; i < 10; ++i) wait.note({.duration = 10us, .op = "lookup"}, start + 1ms);
  const auto busy = wait.see({.at = start + 10ms, .ready = 6ms, .turns = 10});
  EXPECT_EQ(busy.value().waited, 10ms);
  EXPECT_EQ(busy.value().starved, 6ms);

  Glimpse asleep{.at = start + 20ms, .state = State::elsewhere, .ready = 6ms, .turns = 10};
  EXPECT_EQ(wait.see(asleep).value().waited, 5ms);
  asleep.at += 1s;
  EXPECT_EQ(wait.see(asleep).value().waited, 0ms);
}

TEST(ThreadWait, AThreadThatComputesWaitsForCoresOnItsOwnAccount) {
  ThreadWait wait({.at = start});
  wait.note({.duration = 10us, .op = "lookup"}, start + 1ms);
  const auto stretch = wait.see({.at = start + 10ms, .cpu = 4ms, .ready = 6ms, .turns = 1});
  EXPECT_LT(stretch.value().waited, 1ms);
  EXPECT_GT(stretch.value().computing, 9ms);
}

TEST(ThreadWait, AnotherFilesystemDoesNotCount) {
  ThreadWait wait({.at = start});
  EXPECT_FALSE(wait.see({.at = start + 1s, .state = State::in_io, .turns = 1}));
  EXPECT_EQ(wait.finish({.at = start + 2s, .turns = 2}).waited, 0ms);
}

TEST(Tally, KeepsTheCostliestOfAnyNumberOfFiles) {
  Tally tally;
  tally.add({.duration = 1s, .op = "read", .path = "/big/file", .inode = 1}, "/mnt");
  for (uint64_t inode = 2; inode < 5 * Tally::max_entries; ++inode) {
    tally.add({.duration = 1us, .op = "read", .path = fmt::format("/{}/x", inode), .inode = inode},
              "/mnt");
  }
  EXPECT_LE(tally.usage().files.size(), Tally::max_entries);
  EXPECT_LE(tally.usage().directories.size(), Tally::max_entries);
  EXPECT_EQ(costliest(tally.usage().files, 1).front()->path, "/mnt/big/file");
}

// A job that waits in the queues of two servers with two targets each, for 100 MiB from each
// target.
Evidence streaming() {
  Evidence evidence{.watched = 10s, .waiting = {.share = 0.8, .threads = 1, .total = 8s}};
  evidence.cluster.mount = "/mnt";
  evidence.usage.all = evidence.usage.reads = {.count = 400, .bytes = 400 * mib, .time = 8s};
  evidence.usage.split.queue = 8s;
  for (uint32_t id = 0; id < 4; ++id) {
    evidence.cluster.targets[id] = {.server = id / 2, .bytes = 100 * mib};
    evidence.usage.servers[target_name(id)] = {
        .calls = {.count = 100, .bytes = 100 * mib, .time = 2s}, .waited = 2s};
  }
  return evidence;
}

void slow_down(uint32_t target, Evidence& evidence) {
  ServerUse& use = evidence.usage.servers[target_name(target)];
  use.calls.time = 20s;
  use.waited = 7s;
}

TEST(Diagnosis, AServerIsDrainedWholeOnlyIfAllItsTargetsAreSlow) {
  Evidence evidence = streaming();
  EXPECT_EQ(diagnose(evidence).cause, "bandwidth");
  slow_down(3, evidence);
  EXPECT_THAT(diagnose(evidence).commands, ElementsAre("weft drain /mnt --target 3"));
  slow_down(2, evidence);
  EXPECT_THAT(diagnose(evidence).commands, ElementsAre("weft drain /mnt --storage 1"));
}

TEST(Diagnosis, ATargetThatOthersLoadIsBusyAndNotSlow) {
  Evidence evidence = streaming();
  slow_down(3, evidence);
  evidence.cluster.targets[3].bytes = gib;
  EXPECT_EQ(diagnose(evidence).cause, "too_many_clients");
  evidence.cluster.write_requests = 900;
  EXPECT_EQ(diagnose(evidence).cause, "checkpoint_crowding");
  evidence.uses_libweft = true;
  EXPECT_EQ(diagnose(evidence).cause, "bandwidth");
}

TEST(Diagnosis, TwiceTheRanksAtTheSameRateAreTooMany) {
  Evidence evidence = streaming();
  const Figures before = figures_of(evidence);
  EXPECT_EQ(diagnose(evidence, before).cause, "bandwidth");
  evidence.waiting.threads = 2;
  EXPECT_EQ(diagnose(evidence, before).cause, "too_many_clients");
}

TEST(Diagnosis, SmallReadsAreCrowdedOnlyIfTheyWereFasterAlone) {
  Evidence evidence = streaming();
  evidence.usage.split = {.disk = 8s};
  evidence.usage.all.count = evidence.usage.reads.count = 100'000;
  evidence.usage.tiny_reads = evidence.usage.reads;
  Figures before = figures_of(evidence);
  for (auto& [id, target] : evidence.cluster.targets) target.bytes = gib;
  EXPECT_EQ(diagnose(evidence, before).cause, "tiny_reads");
  before.operations_per_s *= 2;
  EXPECT_EQ(diagnose(evidence, before).cause, "too_many_clients");
}

TEST(Diagnosis, AJobsOwnCheckpointCanCrowdItsReads) {
  Evidence evidence = streaming();
  evidence.usage.writes.bytes = gib;
  evidence.usage.reads_beside_writes = 6s;
  EXPECT_EQ(diagnose(evidence).cause, "checkpoint_crowding");
}

TEST(Diagnosis, OneStripeIsNotBlamedForReadsThatTheNodesCacheAnswers) {
  Evidence evidence = streaming();
  evidence.usage.files[1] = {
      .path = "/mnt/big", .reads = evidence.usage.reads, .end = 400 * mib, .stripes = 1};
  EXPECT_EQ(diagnose(evidence).cause, "single_stripe");
  evidence.usage.servers.clear();
  evidence.usage.split = {.client = 8s};
  EXPECT_EQ(diagnose(evidence).cause, "mixed");
}

TEST(Diagnosis, AWaitForCoresIsTheNodes) {
  Evidence evidence{.watched = 10s, .waiting = {.share = 0.5, .total = 5s, .starved = 4s}};
  EXPECT_EQ(diagnose(evidence).cause, "busy_node");
  evidence.waiting.starved = 1s;
  EXPECT_EQ(diagnose(evidence).cause, "mixed");
}

TEST(SavedRun, ComesBackAsItWasAndOtherJsonIsRefused) {
  const std::string text = cli::Json(as_json(figures_of(streaming()))).text();
  EXPECT_EQ(cli::Json(as_json(parse_saved_run(text).value().figures)).text(), text);
  for (const char* other : {"[]", "7", "{}", R"({"storage_wait_share": "high"})"}) {
    EXPECT_THAT(parse_saved_run(other).error().message(), HasSubstr("storage_wait_share"));
  }
}

}  // namespace
}  // namespace weft::doctor
