#pragma once

#include <algorithm>

#include "common/runtime/reactor.h"

namespace weft::client {

// Decides whether a read or a write is worth another attempt, and waits until it is.
class Retries {
 public:
  explicit Retries(Duration deadline) : deadline_(deadline) {}

  Task<bool> after(int code) {
    const Duration spent = now() - started_;
    if ((code == ENOSPC && spent < full_patience) || (code == ECONNRESET && spent < deadline_)) {
      co_await sleep_for(std::min(spent, longest_pause));
      co_return true;
    }
    // Bytes that were damaged on their way may not be the next time.
    co_return code == EBADMSG && ++attempts_ < max_attempts;
  }

 private:
  static constexpr int max_attempts = 4;

  // The space of a file that was just deleted takes about this long to come back.
  static constexpr Duration full_patience = 4s;
  static constexpr Duration longest_pause = 250ms;

  Duration deadline_;
  Instant started_ = now();
  int attempts_ = 0;
};

}  // namespace weft::client
