#pragma once

#include <algorithm>
#include <cstdint>

#include "common/runtime/clock.h"

namespace weft {

// When to offer the provider a peer's next operation again, and when to give up. Connecting and a
// dead peer both give EAGAIN.
//
// Each retry of an absent peer opens a connection, and a stranger can name any number of them. So
// in a crowd, one that has never been reached gets a handful of tries, ever further apart.
class Backoff {
 public:
  static constexpr size_t crowd = 32;
  static constexpr Duration shortest = 1ms;
  static constexpr Duration queue_life = 3s;

  // The first few retries come with every turn, which follows a handshake step by step.
  [[nodiscard]] bool is_due(Instant moment, bool crowded) const {
    return refusals_ <= (crowded ? 0 : eager_retries) || moment >= retry_at_;
  }
  [[nodiscard]] Instant retry_at() const { return retry_at_; }

  // Later ones wait for a quarter of the time gone by.
  void note_refusal(Instant moment, bool crowded) {
    if (refusals_++ == 0) since_ = moment;
    const Duration waited = moment - since_;
    retry_at_ = moment + (crowded ? std::clamp(waited * crowd_factor, shortest, queue_life)
                                  : std::clamp(waited / 4, shortest, longest));
  }

  // Never while the peer takes operations, or just because this process was stalled.
  [[nodiscard]] bool is_spent(Instant moment, bool crowded) const {
    return refusals_ >= (crowded ? tries_in_a_crowd : tries) && moment - since_ >= queue_life;
  }

  void start_afresh() { refusals_ = 0; }

 private:
  static constexpr uint32_t eager_retries = 8;
  static constexpr uint32_t tries = 32;
  static constexpr Duration longest = 100ms;
  static constexpr uint32_t tries_in_a_crowd = 4;
  static constexpr int crowd_factor = 16;

  uint32_t refusals_ = 0;
  Instant since_;
  Instant retry_at_;
};

}  // namespace weft
