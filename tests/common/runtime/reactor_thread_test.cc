#include "common/runtime/reactor_thread.h"

#include <latch>
#include <numeric>

#include <gmock/gmock.h>

namespace weft {
namespace {

using testing::ElementsAre;
using ThreadId = std::thread::id;

// Notes where and when it dies.
struct Witness : Pinned {
  struct Death {
    int number;
    bool at_home;
    bool operator==(const Death&) const = default;
  };

  Witness(int own_number, std::vector<Death>* into) : number(own_number), log(into) {}
  ~Witness() { log->push_back({number, std::this_thread::get_id() == home}); }

  int number;
  std::vector<Death>* log;
  ThreadId home = std::this_thread::get_id();
};
using Death = Witness::Death;

template <class Function>
Task<std::invoke_result_t<Function>> value_of(Function function) {
  co_return function();
}

class ReactorThreadTest : public testing::Test {
 protected:
  // A task that makes a plain call on the thread.
  template <class Function>
  auto there(Function function) {
    return thread_->run([function] { return value_of(function); });
  }

  void make_a_round_trip() {
    EXPECT_TRUE(loop_->run(there([] { return true; })));
  }

  std::vector<Death> deaths_;
  std::unique_ptr<EventLoop> loop_ = EventLoop::create().value();
  std::unique_ptr<ReactorThread> thread_ = ReactorThread::start(*loop_, "test").value();
};

TEST_F(ReactorThreadTest, WorkRunsAndSleepsOnTheOtherThread) {
  const auto work = []() -> Task<ThreadId> {
    co_await sleep_for(2ms);
    co_return std::this_thread::get_id();
  };
  EXPECT_NE(loop_->run(thread_->run(work)), std::this_thread::get_id());
}

TEST_F(ReactorThreadTest, WorkStartsInOrderAndEachCallerGetsItsOwnValue) {
  int next = 0;
  std::vector<int> expected(5000);
  // NOLINTNEXTLINE(modernize-use-ranges): libstdc++ 12 has no ranges::iota.
  std::iota(expected.begin(), expected.end(), 0);
  std::vector<Task<Result<int>>> calls;
  while (calls.size() < expected.size()) {
    calls.push_back(there([&next] { return Result<int>(next++); }));
  }
  EXPECT_EQ(loop_->run(gather(std::move(calls))), expected);
}

// A lost wake-up would leave a side asleep for the loop's longest sleep.
TEST_F(ReactorThreadTest, NoWakeUpIsLostWhileASideFallsAsleep) {
  for (int i = 0; i < 2000; ++i) {
    const Instant start = now();
    while (now() - start < (i % 100) * 1us) {
    }
    make_a_round_trip();
    ASSERT_LT(now() - start, 30s);
  }
}

TEST_F(ReactorThreadTest, WhatWorkOwnsDiesWithTheOwnerEvenIfItsCallerHasGone) {
  std::latch gone(1);
  bool ran = false;
  TaskGroup group;
  group.start(there([&, witness = std::make_shared<Witness>(1, &deaths_)] {
    gone.wait();
    ran = true;
    return Status();
  }));
  loop_->reactor().destroy_tasks();
  EXPECT_THAT(deaths_, ElementsAre());
  gone.count_down();
  make_a_round_trip();
  EXPECT_TRUE(ran);
  EXPECT_THAT(deaths_, ElementsAre(Death{1, true}));
}

TEST_F(ReactorThreadTest, WhatIsLentStaysWhileTheThreadHoldsItAndDiesWithTheOwner) {
  std::shared_ptr<Witness> held;
  thread_->post([&, lent = thread_->lend(std::make_shared<Witness>(1, &deaths_))] { held = lent; });
  make_a_round_trip();
  EXPECT_THAT(deaths_, ElementsAre());
  thread_->post([&] { held.reset(); });
  make_a_round_trip();
  EXPECT_THAT(deaths_, ElementsAre(Death{1, true}));
}

TEST_F(ReactorThreadTest, EndingItDestroysItsTasksAndThenWhatItKeepsNewestFirst) {
  const auto wait = [](std::unique_ptr<Witness> /*own*/,
                       std::shared_ptr<Witness> /*lent*/) -> Task<> { co_await sleep_for(1h); };
  ReactorThread* thread = thread_.get();
  thread->post([&, lent = thread->lend(std::make_shared<Witness>(4, &deaths_))] {
    thread->keep(std::make_unique<Witness>(3, &deaths_));
    spawn(wait(std::make_unique<Witness>(1, &deaths_), lent));
    thread->keep(std::make_unique<Witness>(2, &deaths_));
  });
  thread_.reset();
  EXPECT_THAT(deaths_, ElementsAre(Death{1, true}, Death{2, true}, Death{3, true}, Death{4, true}));
}

TEST(MailboxTest, LettersFromManyThreadsAllArriveInEachSendersOrder) {
  constexpr int letters = 5000;
  const auto loop = EventLoop::create().value();
  Mailbox mailbox;
  ASSERT_TRUE(mailbox.attach(*loop));
  std::array<int, 3> next{};
  WaitQueue arrived;
  std::vector<std::jthread> senders;
  senders.reserve(next.size());
  for (int& own : next) {
    senders.emplace_back([&] {
      for (int i = 0; i < letters; ++i) {
        mailbox.post([&, i] {
          EXPECT_EQ(own++, i);
          arrived.wake_all();
        });
      }
    });
  }
  const auto one_turn = [](WaitQueue* queue) -> Task<bool> {
    co_return co_await queue->wait_until(now() + 30s);
  };
  while (std::ranges::min(next) < letters) ASSERT_TRUE(loop->run(one_turn(&arrived)));
  mailbox.detach(*loop);
}

}  // namespace
}  // namespace weft
