#include "common/runtime/reactor.h"

#include "common/runtime/result.h"

namespace weft {
namespace {

// Past this many resumptions the loop looks at I/O again.
constexpr int resumptions_per_turn = 256;

thread_local Reactor* current_reactor = nullptr;

}  // namespace

struct Reactor::Root {
  struct promise_type : Link {
    promise_type() { Reactor::current().roots_.push_back(*this); }

    Root get_return_object() { return {}; }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

Reactor::Scope::Scope(Reactor& reactor) : previous_(std::exchange(current_reactor, &reactor)) {}
Reactor::Scope::~Scope() { current_reactor = previous_; }

Reactor& Reactor::current() {
  WEFT_ASSERT(current_reactor != nullptr);
  return *current_reactor;
}

Reactor::Root Reactor::run_root(Task<> task) { co_await task; }

void Reactor::spawn(Task<> task) {
  const Scope scope(*this);
  const uint64_t cause = cause_;
  run_root(std::move(task));
  cause_ = cause;
}

bool Reactor::run_ready() {
  const Scope scope(*this);
  if (!timers_.empty()) {
    const Instant time = clock_.now();
    while (!timers_.empty() && timers_.begin()->first <= time) {
      timers_.begin()->second->make_ready();
    }
  }
  int resumed = 0;
  for (; resumed < resumptions_per_turn && has_ready(); ++resumed) {
    auto& waiter = static_cast<Waiter&>(ready_.front());
    waiter.unlink();
    cause_ = waiter.cause_;
    waiter.handle_.resume();
  }
  cause_ = 0;
  return resumed > 0;
}

std::optional<Instant> Reactor::next_timer() const {
  if (timers_.empty()) return std::nullopt;
  return timers_.begin()->first;
}

void Reactor::destroy_tasks() {
  const Scope scope(*this);
  while (!roots_.alone()) {
    auto& root = static_cast<Root::promise_type&>(roots_.back());
    std::coroutine_handle<Root::promise_type>::from_promise(root).destroy();
  }
}

void Waiter::await_suspend(std::coroutine_handle<> handle) {
  handle_ = handle;
  reactor_ = &Reactor::current();
  cause_ = reactor_->cause_;
  if (queue_ != nullptr) queue_->push_back(*this);
  if (deadline_) timer_ = reactor_->timers_.emplace(*deadline_, this);
}

void Waiter::wake() {
  woken_ = true;
  make_ready();
}

void Waiter::make_ready() {
  cancel_timer();
  reactor_->ready_.push_back(*this);
}

void Waiter::cancel_timer() {
  if (timer_) reactor_->timers_.erase(*timer_);
  timer_.reset();
}

}  // namespace weft
