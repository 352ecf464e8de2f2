#pragma once

#include <coroutine>
#include <map>
#include <optional>

#include "common/runtime/clock.h"
#include "common/runtime/link.h"
#include "common/runtime/task.h"

namespace weft {

class Waiter;

// Runs the coroutines and timers of one thread. It does no I/O: an EventLoop drives it in a real
// process, and the simulator in a test.
class Reactor : Pinned {
 public:
  // Makes a reactor the thread's current one, for as long as it lives.
  class Scope : Pinned {
   public:
    explicit Scope(Reactor& reactor);
    ~Scope();

   private:
    Reactor* previous_;
  };

  explicit Reactor(Clock& clock) : clock_(clock) {}
  ~Reactor() { destroy_tasks(); }

  static Reactor& current();
  Clock& clock() { return clock_; }

  // Runs the task up to its first suspension, and owns it from there on.
  void spawn(Task<> task);

  // A number that says what the running coroutine works for, or 0. It stays with the coroutine
  // when that waits, and the tasks that it spawns start with it.
  [[nodiscard]] uint64_t cause() const { return cause_; }
  void set_cause(uint64_t cause) { cause_ = cause; }

  // Fires the timers that are due and resumes a bounded batch of coroutines. Says if any ran.
  bool run_ready();
  [[nodiscard]] bool has_ready() const { return !ready_.alone(); }
  [[nodiscard]] std::optional<Instant> next_timer() const;

  // Destroys every task where it stands, newest first. Call it before the objects they use die.
  void destroy_tasks();

 private:
  friend class Waiter;
  struct Root;
  using Timers = std::multimap<Instant, Waiter*>;

  static Root run_root(Task<> task);

  Clock& clock_;
  Link ready_;
  Link roots_;
  Timers timers_;
  uint64_t cause_ = 0;
};

// A coroutine suspended until it is woken or its deadline comes. Awaiting it gives true if woken.
class Waiter : public Link {
 public:
  Waiter(Link* queue, std::optional<Instant> deadline) : queue_(queue), deadline_(deadline) {}
  ~Waiter() { cancel_timer(); }

  [[nodiscard]] bool await_ready() const noexcept { return false; }
  void await_suspend(std::coroutine_handle<> handle);
  bool await_resume() const noexcept { return woken_; }  // NOLINT(modernize-use-nodiscard)

  void wake();

 private:
  friend class Reactor;

  void make_ready();
  void cancel_timer();

  Link* queue_;
  std::optional<Instant> deadline_;
  std::optional<Reactor::Timers::iterator> timer_;
  std::coroutine_handle<> handle_;
  Reactor* reactor_ = nullptr;
  uint64_t cause_ = 0;
  bool woken_ = false;
};

inline Instant now() { return Reactor::current().clock().now(); }
inline WallTime wall_time() { return Reactor::current().clock().wall_time(); }
inline uint64_t random_u64() { return Reactor::current().clock().random(); }
inline void spawn(Task<> task) { Reactor::current().spawn(std::move(task)); }
inline Waiter sleep_until(Instant time) { return {nullptr, time}; }
inline Waiter sleep_for(Duration duration) { return sleep_until(now() + duration); }

// Lets I/O and other coroutines have a turn.
inline Waiter yield() { return sleep_for(0ns); }

}  // namespace weft
