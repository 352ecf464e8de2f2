#pragma once

#include <algorithm>

#include "common/runtime/clock.h"

namespace weft::fuse {

// How long to poll for the next request before sleeping. Being woken costs tens of microseconds,
// and an open or a create is a chain of requests. The time grows while requests come soon enough
// that polling would have caught them, and otherwise shrinks to nothing.
class Spin {
 public:
  static constexpr Duration shortest = 10us;
  static constexpr Duration longest = 160us;

  void note_request(Instant time) {
    const Duration gap = time - last_;
    if (gap > longest) {
      length_ = length_ > shortest ? length_ / 2 : 0ns;
    } else if (gap > length_) {
      length_ = std::clamp(2 * length_, shortest, longest);
    }
  }

  // When a request has gone on to its shard, and again when it is answered.
  void start(Instant time) { last_ = time; }
  void skip() { last_ = {}; }

  [[nodiscard]] bool is_on(Instant time) const { return time - last_ < length_; }

  // The thread that we wait for may be waiting for this core. But one that computes keeps the core
  // for a whole time slice, so each such loss is followed by a far longer time without yielding.
  [[nodiscard]] bool may_yield(Instant time) const { return time >= yields_from_; }
  void note_yield(Instant began, Instant ended) {
    const Duration lost = ended - began;
    if (lost > slow_yield) yields_from_ = ended + std::min(lost * rest_factor, longest_rest);
  }

 private:
  static constexpr Duration slow_yield = 1ms;
  static constexpr int rest_factor = 50;
  static constexpr Duration longest_rest = 1s;

  Instant yields_from_;
  Instant last_;
  Duration length_{};
};

}  // namespace weft::fuse
