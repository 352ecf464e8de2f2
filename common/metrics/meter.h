#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string_view>

#include "common/runtime/reactor.h"
#include "common/runtime/result.h"

// Counting on the hot path. A meter is plain memory that one reactor both writes and reads, so it
// takes no lock and no atomic.
namespace weft::metrics {

struct Latency {
  // A bucket holds what took at most its bound, and more than the one before. The last has none.
  static constexpr std::array<Duration, 14> bounds{10us, 30us,  100us, 300us, 1ms, 3ms, 10ms,
                                                   30ms, 100ms, 300ms, 1s,    3s,  10s, 30s};

  void add(Duration taken) {
    size_t bucket = 0;
    while (bucket < bounds.size() && taken > bounds[bucket]) ++bucket;
    ++buckets[bucket];
    seconds += in_seconds(taken);
  }

  std::array<uint64_t, bounds.size() + 1> buckets{};
  double seconds = 0;  // In nanoseconds, a thousand waiters at once would overflow it in months.
};

// One kind of operation.
struct Meter {
  Instant begin(Instant time = now()) {
    ++begun;
    ++running;
    return time;
  }

  // With an errno, or 0 for success. Gives how long it took.
  Duration end(Instant began, int error) {
    const Duration taken = now() - began;
    --running;
    latency.add(taken);
    if (error != 0) ++errors[error > 0 && error <= max_errno ? error : EPROTO];
    return taken;
  }

  template <class T>
  Duration end(Instant began, const Result<T>& result) {
    return end(began, result ? 0 : result.error().code);
  }

  // A peer may answer with any number, and must not make `errors` grow.
  static constexpr int max_errno = EHWPOISON;

  std::string_view name;
  uint64_t begun = 0;
  uint64_t running = 0;
  Latency latency;  // Of those that have ended.
  std::map<int, uint64_t> errors;
};

// The meters of a set of operations that have numbers, such as a protocol's methods.
class Meters {
 public:
  // The name is a literal. A meter stays in its place.
  Meter& of(uint32_t number, std::string_view name) {
    Meter& meter = meters_[number];
    meter.name = name;
    return meter;
  }

  [[nodiscard]] const std::map<uint32_t, Meter>& all() const { return meters_; }

 private:
  std::map<uint32_t, Meter> meters_;
};

}  // namespace weft::metrics
