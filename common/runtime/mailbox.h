#pragma once

#include <atomic>
#include <functional>

#include "common/runtime/event_loop.h"

namespace weft {

// Calls that other threads leave for one reactor. It takes no lock, and makes no system call while
// that reactor is awake. It outlives every post(), and drops the letters that were not delivered.
class Mailbox final : Poller {
 public:
  using Letter = std::move_only_function<void()>;

  Mailbox() = default;
  ~Mailbox() override;

  // On the loop's thread. Between these two, the loop calls the letters in the order they came.
  Status attach(EventLoop& loop);
  void detach(EventLoop& loop) { loop.remove(*this); }

  // From any thread, once attached.
  void post(Letter letter);

 private:
  struct Envelope;

  bool poll() override;
  Duration may_sleep() override;
  void wake_up();

  Descriptor bell_;
  std::atomic<Envelope*> newest_ = nullptr;
  std::atomic<bool> asleep_ = false;  // The sender that clears it rings the bell.
  bool dozed_ = false;                // We have set `asleep_` since the last poll.
  uint64_t rings_due_ = 0;
};

}  // namespace weft
