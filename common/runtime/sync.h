#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "common/runtime/reactor.h"
#include "common/runtime/result.h"

// How coroutines of one reactor wait for each other. Nothing here is thread-safe.
namespace weft {

// Waking only queues a coroutine, so the waker runs on undisturbed. Wait in a loop on a condition.
class WaitQueue {
 public:
  Waiter wait() { return {&waiters_, std::nullopt}; }
  Waiter wait_until(Instant deadline) { return {&waiters_, deadline}; }

  [[nodiscard]] bool empty() const { return waiters_.alone(); }
  void wake_one() {
    if (!empty()) static_cast<Waiter&>(waiters_.front()).wake();
  }
  void wake_all() {
    while (!empty()) wake_one();
  }

 private:
  Link waiters_;
};

// Hands out a fixed number of permits, first come first served.
class Semaphore {
 public:
  class [[nodiscard]] Permit {
   public:
    Permit() = default;
    explicit Permit(Semaphore& owner) : owner_(&owner) {}
    Permit(Permit&& other) noexcept : owner_(std::exchange(other.owner_, nullptr)) {}
    Permit& operator=(Permit&& other) noexcept {
      std::swap(owner_, other.owner_);
      return *this;
    }
    ~Permit() {
      if (owner_ != nullptr) owner_->release();
    }

   private:
    Semaphore* owner_ = nullptr;
  };

  explicit Semaphore(size_t permits) : available_(permits) {}

  Task<Permit> acquire() {
    if (available_ > 0) {
      --available_;
    } else {
      co_await waiters_.wait();
    }
    co_return Permit(*this);
  }

  [[nodiscard]] size_t available() const { return available_; }

 private:
  void release() {
    if (waiters_.empty()) ++available_;
    waiters_.wake_one();
  }

  size_t available_;
  WaitQueue waiters_;
};

class Mutex : public Semaphore {
 public:
  Mutex() : Semaphore(1) {}
};

// Runs tasks side by side. join() must be awaited before the group dies.
class TaskGroup {
 public:
  void start(Task<Status> task) { spawn(run(std::move(task))); }

  // Waits for every task, and gives the first failure.
  Task<Status> join() {
    while (running_ > 0) co_await finished_.wait();
    co_return std::exchange(status_, {});
  }

 private:
  Task<> run(Task<Status> task) {
    ++running_;
    Status status = co_await task;
    if (status_ && !status) status_ = std::move(status);
    if (--running_ == 0) finished_.wake_all();
  }

  size_t running_ = 0;
  Status status_;
  WaitQueue finished_;
};

namespace detail {

template <class T>
Task<Status> store_result(Task<Result<T>> task, T* into) {
  WEFT_CO_ASSIGN(*into, co_await task);
  co_return {};
}

}  // namespace detail

// Runs the tasks side by side to their ends. Gives their values in order, or the first failure.
template <class T>
Task<Result<std::vector<T>>> gather(std::vector<Task<Result<T>>> tasks) {
  std::vector<T> values(tasks.size());
  TaskGroup group;
  for (size_t i = 0; i < tasks.size(); ++i) {
    group.start(detail::store_result(std::move(tasks[i]), &values[i]));
  }
  WEFT_CO_TRY(co_await group.join());
  co_return values;
}

// For callers that want a task's success but not its value.
template <class T>
Task<Status> status_of(Task<Result<T>> task) {
  WEFT_CO_TRY(co_await task);
  co_return {};
}

}  // namespace weft
