#include <deque>

#include <gmock/gmock.h>

#include "server/sharing/scheduler.h"
#include "tests/fakes/simulation.h"

namespace weft {
namespace {

using Kind = FairQueue::Kind;
using testing::ElementsAre;

constexpr JobId ada = user_job(1000);
constexpr JobId bob = slurm_job(7);
constexpr JobId eve = slurm_job(8);

pb::SetSharingRequest change_of(JobId job, uint32_t weight, uint64_t cap) {
  pb::SetSharingRequest change;
  change.set_job(raw(job));
  change.set_weight(weight);
  change.set_cap(cap);
  return change;
}

pb::Sharing sharing_with(JobId job, uint32_t weight, uint64_t cap) {
  return with_change({}, change_of(job, weight, cap)).value();
}

class FairQueueTest : public testing::Test {
 protected:
  using Served = std::map<std::pair<JobId, Kind>, int>;

  FairQueue::Request& add(JobId job, Kind kind, uint64_t bytes = mib) {
    FairQueue::Request& request = requests_.emplace_back();
    request.job = job;
    request.kind = kind;
    request.left = bytes;
    queue_.add(request);
    return request;
  }

  void flood(JobId job, Kind kind) {
    for (int i = 0; i < 2000; ++i) add(job, kind);
  }

  FairQueue::Request* next(uint64_t most = mib) { return queue_.next(time_, most).request; }

  // As a drive that takes a millisecond for each MiB.
  Served serve(int turns) {
    Served served;
    for (int i = 0; i < turns; ++i, time_ += 1ms) {
      if (const auto* request = next()) ++served[{request->job, request->kind}];
    }
    return served;
  }

  static int count(const Served& served, JobId job, Kind kind) {
    return served.contains({job, kind}) ? served.at({job, kind}) : 0;
  }

  FairQueue queue_;
  std::deque<FairQueue::Request> requests_;
  Instant time_{1h};
};

TEST_F(FairQueueTest, ReadsWithinTheirShareGetBetweenTheSlicesOfAnyWrite) {
  constexpr uint64_t slice = 64 * kib;
  flood(ada, Kind::write);
  flood(bob, Kind::write);
  flood({}, Kind::background);
  int held_up = 0;
  // Each of the readers takes an eighth. One of them is writing too.
  for (int round = 0; round < 400; ++round) {
    for (const JobId reader : {ada, eve}) {
      const FairQueue::Request& read = add(reader, Kind::read, slice);
      for (const auto* first = next(slice); first != &read; first = next(slice)) {
        ASSERT_EQ(first->kind, Kind::background);
        ++held_up;
      }
      for (int i = 0; i < 3; ++i) ASSERT_NE(next(slice), nullptr);
    }
  }
  EXPECT_LE(held_up, 3200 / 16);
}

TEST_F(FairQueueTest, JobsShareByWeightHoweverMuchTheyAskAndWhateverTheyDo) {
  queue_.set_terms(sharing_with(eve, 200, 0));
  flood(ada, Kind::read);
  flood(ada, Kind::read);
  flood(bob, Kind::write);
  flood(eve, Kind::write);
  const Served served = serve(1000);
  EXPECT_NEAR(count(served, ada, Kind::read), 250, 6);
  EXPECT_NEAR(count(served, bob, Kind::write), 250, 6);
  EXPECT_NEAR(count(served, eve, Kind::write), 500, 6);
}

TEST_F(FairQueueTest, AJobThatComesLateGetsItsShareAndNoMore) {
  flood(ada, Kind::write);
  EXPECT_EQ(count(serve(500), ada, Kind::write), 500);
  flood(bob, Kind::write);
  EXPECT_NEAR(count(serve(100), bob, Kind::write), 50, 1);
}

TEST_F(FairQueueTest, AJobsReadsLeaveItsWritesAQuarterAndItsCopiesDoToo) {
  flood(ada, Kind::read);
  flood(ada, Kind::copy);
  flood(ada, Kind::write);
  const Served served = serve(1600);
  EXPECT_NEAR(count(served, ada, Kind::read), 1200, 6);
  EXPECT_NEAR(count(served, ada, Kind::copy), 300, 6);
  EXPECT_NEAR(count(served, ada, Kind::write), 100, 6);
}

TEST_F(FairQueueTest, BackgroundWorkTakesWhatIsLeftAndAtLeastASixteenth) {
  flood({}, Kind::background);
  EXPECT_EQ(count(serve(100), {}, Kind::background), 100);
  flood(ada, Kind::write);
  EXPECT_EQ(count(serve(4), ada, Kind::write), 4);
  EXPECT_NEAR(count(serve(1600), {}, Kind::background), 100, 2);
}

TEST_F(FairQueueTest, ACapLeavesTheRestToOthersAndCanBeLifted) {
  queue_.set_terms(sharing_with(ada, default_weight, 100 * mib));
  flood(ada, Kind::write);
  serve(200);
  EXPECT_NEAR(count(serve(1000), ada, Kind::write), 100, 1);
  flood(bob, Kind::write);
  EXPECT_NEAR(count(serve(1000), bob, Kind::write), 900, 2);
  queue_.set_terms({});
  EXPECT_NEAR(count(serve(1000), ada, Kind::write), 500, 2);
}

TEST_F(FairQueueTest, ACapHoldsAJobThatPausesWhileOthersAreServed) {
  queue_.set_terms(sharing_with(ada, default_weight, 100 * mib));
  flood(bob, Kind::write);
  const Instant began = time_;
  for (int i = 0; i < 100; ++i) {
    for (const FairQueue::Request& read = add(ada, Kind::read); read.left > 0;) serve(1);
    serve(4);
  }
  EXPECT_GE(time_ - began, 880ms);
}

TEST_F(FairQueueTest, ACapHoldsBackNeitherACopyNorARequestThatIsDue) {
  queue_.set_terms(sharing_with(ada, default_weight, least_cap));
  add(ada, Kind::write);
  FairQueue::Request& second = add(ada, Kind::write);
  second.due = time_ + 5s;
  ASSERT_NE(next(), nullptr);
  EXPECT_EQ(next(), nullptr);
  const FairQueue::Request& copy = add(ada, Kind::copy);
  EXPECT_EQ(next(), &copy);
  EXPECT_EQ(next(), nullptr);
  time_ = queue_.next_chance();
  EXPECT_EQ(time_, second.due);
  EXPECT_EQ(next(), &second);
}

TEST(Sharing, KeepsOnlyTermsThatAreValidAndDifferFromTheDefault) {
  for (const auto& bad :
       {change_of(ada, 0, 0), change_of(ada, max_weight + 1, 0), change_of(ada, 1, least_cap - 1),
        change_of({}, 1, 0), change_of(background_job, 1, 0)}) {
    EXPECT_TRUE(with_change({}, bad).failed_with(EINVAL));
  }
  pb::Sharing full;
  for (int id = 0; id < max_jobs_with_terms; ++id) {
    *full.add_terms() = sharing_with(slurm_job(id), 5, 0).terms(0);
  }
  EXPECT_TRUE(with_change(full, change_of(ada, 5, 0)).failed_with(ENOSPC));
  const pb::Sharing fewer = with_change(full, change_of(bob, default_weight, 0)).value();
  EXPECT_EQ(fewer.terms_size(), max_jobs_with_terms - 1);
  EXPECT_EQ(terms_of(fewer, bob).weight(), default_weight);
  EXPECT_EQ(terms_of(fewer, eve).weight(), 5);
}

// Requests of a MiB, in a window of two.
class SchedulerTest : public testing::Test {
 protected:
  static Settings settings() {
    Settings settings;
    settings.storage_window = 2 * mib;
    return settings;
  }

  Task<> use(Scheduler::Work work, int name, Duration time) {
    Scheduler::Ticket ticket(&scheduler_, {.job = ada}, work);
    co_await ticket.granted(mib);
    order_.push_back(name);
    co_await sleep_for(time);
  }

  void start(Scheduler::Work work, int name, Duration time) {
    process_.spawn(use(work, name, time));
  }

  JobLedger ledger_;
  Scheduler scheduler_{settings(), ledger_};
  std::vector<int> order_;
  Simulation simulation_{1};
  Process& process_ = simulation_.start("storage");
};

TEST_F(SchedulerTest, AFlowThatIsAloneIsNeverQueued) {
  for (int name = 0; name < 50; ++name) start(Scheduler::Work::write, name, 1h);
  simulation_.run_for(1ms);
  EXPECT_EQ(order_.size(), 50);
}

TEST_F(SchedulerTest, RequestsThatAreStuckDoNotKeepTheWindowShut) {
  start(Scheduler::Work::read, 0, 1ms);
  for (int name = 1; name <= 4; ++name) start(Scheduler::Work::write, name, 1h);
  simulation_.run_for(10ms);
  start(Scheduler::Work::read, 5, 1ms);
  simulation_.run_for(10ms);
  EXPECT_THAT(order_, ElementsAre(0, 1, 2));
  simulation_.run_for(1s);
  EXPECT_THAT(order_, ElementsAre(0, 1, 2, 5, 3, 4));
}

TEST_F(SchedulerTest, RequestsThatDieInTheQueueOrTheWindowLeaveNothingWaiting) {
  start(Scheduler::Work::read, 0, 1ms);
  for (int name = 1; name <= 5; ++name) start(Scheduler::Work::write, name, 1h);
  simulation_.run_for(10ms);
  EXPECT_EQ(ledger_.of(ada, {}).waiting, 3);
  process_.crash();
  EXPECT_EQ(ledger_.of(ada, {}).waiting, 0);
}

}  // namespace
}  // namespace weft
