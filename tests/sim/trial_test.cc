// The model, against arithmetic.
#include "tools/sim/trial.h"

#include <gmock/gmock.h>

#include "tools/sim/shared_link.h"

namespace weft::sim {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Ge;
using testing::HasSubstr;
using testing::Le;

// Nothing takes time, until a test says so.
Model ideal() {
  return {.client_link = 0,
          .server_link = 0,
          .link_latency = 0s,
          .drive_read = 0,
          .drive_write = 0,
          .drive_latency = 0s,
          .drive_sync = 0s,
          .client_wake = 0s,
          .client_message = 0s,
          .client_mib = 0s,
          .client_call = 0s,
          .server_wake = 0s,
          .server_message = 0s,
          .server_mib = 0s,
          .shard_wake = 0s,
          .shard_message = 0s,
          .shard_change = 0s};
}

double seconds_of(const Trial& trial, const Model& model) {
  const Result<Outcome> outcome = simulate(trial, model);
  EXPECT_TRUE(outcome) << outcome.error().message();
  return outcome ? outcome->seconds : -1;
}

// No limit is ever beaten, and little comes on top of it.
auto just_over(double seconds) { return AllOf(Ge(seconds), Le(seconds * 1.03)); }

// Each of four servers gets 32 MiB.
Trial striped(Workload workload) {
  return {.workload = workload, .clients = 2, .servers = 4, .stripe_count = -1, .bytes = 64 * mib};
}

TEST(SharedLink, UsersHaveEqualShares) {
  Timeline timeline(1);
  SharedLink link(timeline, 1000);
  const Instant start = timeline.now();
  std::vector<Duration> ends;
  const auto note = [&] { ends.push_back(timeline.now() - start); };
  link.pass(3000, note);
  timeline.at(start + 1s, [&] { link.pass(500, note); });
  while (timeline.next_event()) timeline.run_next_event();
  EXPECT_THAT(ends, ElementsAre(2s, 3500ms));
}

TEST(Trials, DataMovesAtTheRateOfTheTightestLimit) {
  for (const Workload workload :
       {Workload::checkpoint, Workload::shared_checkpoint, Workload::read}) {
    const Trial trial = striped(workload);
    Model model = ideal();
    model.server_link = 32 * mib;
    EXPECT_THAT(seconds_of(trial, model), just_over(1));
    model.client_link = 32 * mib;
    EXPECT_THAT(seconds_of(trial, model), just_over(2));

    model = ideal();
    model.drive_write = 16 * mib;
    model.drive_read = 64 * mib;
    EXPECT_THAT(seconds_of(trial, model), just_over(workload == Workload::read ? 0.5 : 2));

    model = ideal();
    model.server_mib = 10ms;
    model.cores = 1;
    EXPECT_THAT(seconds_of(trial, model), just_over(1.28));
  }
}

TEST(Trials, ASlowServerHoldsUpAStripedFile) {
  for (uint64_t Model::* rate : {&Model::server_link, &Model::drive_write}) {
    Model model = ideal();
    model.*rate = 32 * mib;
    model.slow_server = 3;
    EXPECT_THAT(seconds_of(striped(Workload::checkpoint), model), just_over(3));
  }
}

TEST(Trials, EachCopyTakesItsDrivesTime) {
  Trial trial = striped(Workload::checkpoint);
  trial.servers = trial.copies = 2;
  Model model = ideal();
  model.drive_write = 128 * mib;
  EXPECT_THAT(seconds_of(trial, model), just_over(1));
}

TEST(Trials, ACreateInOnesOwnDirectoryTakesOneRoundTrip) {
  Model model = ideal();
  model.link_latency = 1ms;
  EXPECT_THAT(seconds_of({.workload = Workload::create, .clients = 1, .files = 500}, model),
              just_over(1));
}

TEST(Trials, CreatesSpreadOverShardsAsThePolicySays) {
  Trial trial{.workload = Workload::create, .clients = 8, .shards = 4, .files = 250};
  Model model = ideal();
  model.shard_change = 1ms;
  EXPECT_THAT(seconds_of(trial, model), just_over(0.5));
  trial.directory_policy = "parent";
  EXPECT_THAT(seconds_of(trial, model), just_over(2));

  // The first period is short, and the last is not waited out.
  model.shard_percent = 25;
  EXPECT_NEAR(seconds_of(trial, model), 8, 0.2);
}

// Each client has the directory's lease, and each create must see all the others recalled.
TEST(Trials, RanksThatCreateAtOnceShareTheirRecalls) {
  Trial trial{.workload = Workload::shared_create, .clients = 100, .shards = 1, .files = 1};
  Model model = ideal();
  model.link_latency = 1ms;
  model.shard_message = 100us;
  EXPECT_LT(seconds_of(trial, model), 10 * trial.clients * in_seconds(model.shard_message));
}

TEST(Trials, EveryWorkloadRepeatsFromItsSeed) {
  for (const auto& [name, workload] : workload_names) {
    Trial trial{.workload = workload, .data_policy = "random", .bytes = (5 * mib) + 1, .files = 40};
    const Result<Outcome> first = simulate(trial, {});
    ASSERT_TRUE(first) << name << ": " << first.error().message();
    EXPECT_EQ(first->bytes, moves_data(workload) ? 4 * trial.bytes : 0) << name;
    EXPECT_EQ(first->operations, moves_data(workload) ? 24 : 160) << name;
    EXPECT_EQ(seconds_of(trial, {}), first->seconds) << name;
  }
}

TEST(Trials, AnotherSeedPlacesFilesElsewhere) {
  Trial trial{.clients = 8, .stripe_count = 1, .data_policy = "random", .bytes = 8 * mib};
  const double first = seconds_of(trial, {});
  ++trial.seed;
  EXPECT_NE(seconds_of(trial, {}), first);
}

TEST(Trials, NonsenseIsRefusedWithItsCause) {
  const auto cause = [](const Trial& trial, const Model& model) {
    const Result<Outcome> outcome = simulate(trial, model);
    return outcome.failed_with(EINVAL) ? outcome.error().message() : "no refusal";
  };
  EXPECT_THAT(cause({.clients = 0}, {}), HasSubstr("clients, and not 0"));
  EXPECT_THAT(cause({.servers = 1, .copies = 2}, {}), HasSubstr("copies"));
  EXPECT_THAT(cause({.stripe_count = 5}, {}), HasSubstr("a stripe count of 5"));
  EXPECT_THAT(cause({.data_policy = "best"}, {}), HasSubstr("is not a data policy"));
  EXPECT_THAT(cause({}, {.drive_sync = -1s}), HasSubstr("times"));
  EXPECT_THAT(cause({}, {.slow_server = 0}), HasSubstr("slow server"));
}

}  // namespace
}  // namespace weft::sim
