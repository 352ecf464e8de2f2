#pragma once

#include <memory>
#include <optional>
#include <type_traits>
#include <vector>

#include "common/runtime/descriptor.h"
#include "common/runtime/reactor.h"
#include "common/runtime/result.h"

namespace weft {

// A source of I/O that the loop drives: a fabric endpoint, a ring, a FUSE connection.
class Poller : Pinned {
 public:
  virtual ~Poller() = default;

  // Handles what has arrived, without blocking. Says whether there was anything.
  virtual bool poll() = 0;

  // Submits what coroutines have queued. Called once a turn, so that submissions are batched.
  virtual void flush() {}

  // How long the loop may sleep, counting on this poller's descriptors to wake it.
  virtual Duration may_sleep() { return Duration::max(); }
};

// Drives a reactor on the thread that made it, with real time and real descriptors. It polls while
// there is work and sleeps in epoll when there is none, so it needs no io_uring.
class EventLoop : Pinned {
 public:
  static Result<std::unique_ptr<EventLoop>> create();

  // The poller stays until it is removed. The loop wakes while any of the descriptors is readable.
  Status add(Poller& poller, const std::vector<int>& descriptors);
  void remove(Poller& poller);

  // Runs everything until this task ends. Other tasks stay as they are, for a later call.
  template <class T>
  T run(Task<T> task) {
    detail::Outcome<T> outcome;
    bool done = false;
    spawn(finish(std::move(task), &outcome, &done));
    while (!done) turn(done);
    for (const Source& source : sources_) source.poller->flush();
    return outcome.take();
  }

  Reactor& reactor() { return reactor_; }

 private:
  struct Source {
    Poller* poller;
    std::vector<int> descriptors;
  };

  explicit EventLoop(Descriptor epoll) : epoll_(std::move(epoll)) {}

  template <class T>
  static Task<> finish(Task<T> task, detail::Outcome<T>* outcome, bool* done) {
    if constexpr (std::is_void_v<T>) {
      co_await task;
    } else {
      outcome->return_value(co_await task);
    }
    *done = true;
  }

  void turn(const bool& done);
  void sleep();

  SystemClock clock_;
  Reactor reactor_{clock_};
  Reactor::Scope scope_{reactor_};
  Descriptor epoll_;
  std::vector<Source> sources_;
};

}  // namespace weft
