#include <atomic>
#include <latch>

#include <gmock/gmock.h>

#include "common/runtime/blocking_pool.h"
#include "common/runtime/sync.h"
#include "tests/fakes/simulation.h"

namespace weft {
namespace {

using testing::ElementsAre;
using Log = std::vector<int>;

class Runtime : public testing::Test {
 protected:
  Log log_;
  Semaphore semaphore_{2};
  WaitQueue queue_;
  Simulation simulation_{1};
  Process& process_ = simulation_.start("node");
};

TEST(Result, TheValueOfAFailureThrowsItsCause) {
  const Result<int> full = fail(ENOSPC, "cannot grow the file");
  EXPECT_THAT([&] { std::ignore = full.value(); },
              testing::ThrowsMessage<std::system_error>(
                  testing::StrEq("cannot grow the file: No space left on device")));
  EXPECT_EQ(*Result<std::unique_ptr<int>>(std::make_unique<int>(7)).value(), 7);
}

Task<Result<int>> after(Duration delay, Result<int> result, Log* log) {
  co_await sleep_for(delay);
  log->push_back(result.value_or(-1));
  co_return result;
}

Task<> log_after(Duration delay, int value, Log* log) {
  std::ignore = co_await after(delay, value, log);
}

Task<> log_causes(int cause, Duration delay, Log* log) {
  if (cause != 0) Reactor::current().set_cause(cause);
  co_await sleep_for(delay);
  if (cause != 0) spawn(log_causes(0, 10ms, log));
  log->push_back(static_cast<int>(Reactor::current().cause()));
}

TEST_F(Runtime, ACauseStaysWithItsCoroutineAndPassesToThoseThatItSpawns) {
  process_.spawn(log_causes(1, 3ms, &log_));
  process_.spawn(log_causes(2, 1ms, &log_));
  process_.spawn(log_causes(0, 2ms, &log_));
  simulation_.run_for(1s);
  EXPECT_THAT(log_, ElementsAre(2, 0, 1, 2, 1));
}

Task<> hold(Semaphore* semaphore, Duration time, int value, Log* log) {
  const auto permit = co_await semaphore->acquire();
  log->push_back(value);
  co_await sleep_for(time);
}

Task<bool> wait_on(WaitQueue* queue, Duration limit) {
  co_return co_await queue->wait_until(now() + limit);
}

Task<int> count_up(int limit) {
  const auto one = []() -> Task<int> { co_return 1; };
  int sum = 0;
  for (int i = 0; i < limit; ++i) sum += co_await one();
  co_return sum;
}

TEST_F(Runtime, ATaskDoesNothingUntilItIsAwaited) {
  Task<> task = hold(&semaphore_, 0s, 1, &log_);
  simulation_.run_for(1s);
  EXPECT_THAT(log_, ElementsAre());
  simulation_.run(process_, std::move(task));
  EXPECT_THAT(log_, ElementsAre(1));
}

TEST_F(Runtime, AwaitsThatEndAtOnceDoNotGrowTheStack) {
  EXPECT_EQ(simulation_.run(process_, count_up(1'000'000)), 1'000'000);
}

TEST_F(Runtime, TimersFireByDeadlineAndThenInTheOrderTheyWereSet) {
  process_.spawn(log_after(3s, 4, &log_));
  process_.spawn(log_after(1s, 1, &log_));
  process_.spawn(log_after(2s, 2, &log_));
  process_.spawn(log_after(2s, 3, &log_));
  simulation_.run_for(2500ms);
  EXPECT_THAT(log_, ElementsAre(1, 2, 3));
  simulation_.run_for(1s);
  EXPECT_THAT(log_, ElementsAre(1, 2, 3, 4));
}

TEST_F(Runtime, AWaitTellsAWakeUpFromItsDeadline) {
  EXPECT_FALSE(simulation_.run(process_, wait_on(&queue_, 1s)));
  EXPECT_TRUE(queue_.empty());
  simulation_.timeline().at(simulation_.now() + 1s, [&] { queue_.wake_one(); });
  EXPECT_TRUE(simulation_.run(process_, wait_on(&queue_, 2s)));
  EXPECT_FALSE(process_.enter([] { return Reactor::current().next_timer(); }));
}

TEST_F(Runtime, ASemaphoreServesWaitersInOrderAndWithinItsPermits) {
  for (int i = 1; i <= 5; ++i) process_.spawn(hold(&semaphore_, 1s, i, &log_));
  simulation_.run_for(500ms);
  EXPECT_THAT(log_, ElementsAre(1, 2));
  simulation_.run_for(1s);
  EXPECT_THAT(log_, ElementsAre(1, 2, 3, 4));
  simulation_.run_for(5s);
  EXPECT_THAT(log_, ElementsAre(1, 2, 3, 4, 5));
  EXPECT_EQ(semaphore_.available(), 2);
}

TEST_F(Runtime, GatherKeepsTheOrderAndOutwaitsAFailure) {
  const auto run_three = [&](Result<int> second) {
    std::vector<Task<Result<int>>> tasks;
    tasks.push_back(after(3s, 1, &log_));
    tasks.push_back(after(1s, std::move(second), &log_));
    tasks.push_back(after(2s, 3, &log_));
    return simulation_.run(process_, gather(std::move(tasks)));
  };
  EXPECT_THAT(run_three(2).value(), ElementsAre(1, 2, 3));
  EXPECT_TRUE(run_three(fail(ENOSPC)).failed_with(ENOSPC));
  EXPECT_THAT(log_, ElementsAre(2, 3, 1, -1, 3, 1));
}

TEST_F(Runtime, DestroyedTasksLeaveTheirQueuesTimersAndPermits) {
  for (int i = 1; i <= 4; ++i) process_.spawn(hold(&semaphore_, 1s, i, &log_));
  process_.spawn([](WaitQueue* queue) -> Task<> { co_await wait_on(queue, 1s); }(&queue_));
  process_.enter([] { Reactor::current().destroy_tasks(); });
  EXPECT_TRUE(queue_.empty());
  EXPECT_EQ(semaphore_.available(), 2);
  simulation_.run_for(5s);
  EXPECT_THAT(log_, ElementsAre(1, 2));
}

TEST_F(Runtime, APausedProcessDoesNothingUntilItIsResumed) {
  process_.spawn(log_after(1s, 1, &log_));
  process_.pause();
  simulation_.run_for(5s);
  EXPECT_THAT(log_, ElementsAre());
  process_.resume();
  simulation_.run_for(1ms);
  EXPECT_THAT(log_, ElementsAre(1));
}

TEST_F(Runtime, AProcessThatCrashesItselfSendsNoMoreAndIsDestroyedAfterItsTurn) {
  Process& peer = simulation_.start("peer");
  std::string received;
  peer.transport().set_receiver([&](std::string_view message) { received += message; });
  const auto witness = std::make_shared<int>();
  process_.make<std::shared_ptr<int>>(witness);

  const auto die = [](Process* self, const std::shared_ptr<int>* held, Log* log) -> Task<Status> {
    co_await sleep_for(1ms);
    self->transport().send("peer", std::array<std::string_view, 1>{"before"});
    self->crash();
    self->transport().send("peer", std::array<std::string_view, 1>{"after"});
    log->push_back(static_cast<int>(held->use_count()));
    co_return {};
  };
  EXPECT_TRUE(simulation_.run(process_, die(&process_, &witness, &log_)).failed_with(ECANCELED));
  simulation_.run_for(1s);
  EXPECT_EQ(received, "before");
  EXPECT_THAT(log_, ElementsAre(2));
  EXPECT_EQ(witness.use_count(), 1);
}

TEST_F(Runtime, ASpinningTaskRunsIntoTheSimulatedLimit) {
  const auto spin = []() -> Task<Status> {
    while (true) co_await yield();
  };
  EXPECT_TRUE(simulation_.run(process_, spin(), 10ms).failed_with(ETIME));
}

TEST(EventLoopTest, SleepsUntilATimerIsDue) {
  const auto loop = EventLoop::create().value();
  Log log;
  const Instant start = now();
  EXPECT_EQ(loop->run(after(5ms, 7, &log)), 7);
  EXPECT_GE(now() - start, 5ms);
}

TEST(BlockingPoolTest, RunsCallsSideBySideAndReturnsTheirFailures) {
  const auto loop = EventLoop::create().value();
  const auto pool = BlockingPool::create(*loop, 2).value();
  std::latch both(2);
  TaskGroup group;
  for (const Status& outcome : {Status(), Status(fail(EROFS))}) {
    group.start(pool->run([&both, outcome] {
      both.arrive_and_wait();
      return outcome;
    }));
  }
  EXPECT_TRUE(loop->run(group.join()).failed_with(EROFS));
}

TEST(BlockingPoolTest, ACallOutlivesTheTaskThatAwaitedIt) {
  const auto loop = EventLoop::create().value();
  const auto pool = BlockingPool::create(*loop, 1).value();
  std::latch destroyed(1);
  std::atomic<bool> ran = false;
  TaskGroup group;
  group.start(pool->run([&] {
    destroyed.wait();
    ran = true;
    return Status();
  }));
  loop->reactor().destroy_tasks();
  destroyed.count_down();
  EXPECT_TRUE(loop->run(pool->run([] { return Status(); })));
  EXPECT_TRUE(ran);
}

}  // namespace
}  // namespace weft
