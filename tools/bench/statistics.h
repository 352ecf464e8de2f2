#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "common/runtime/clock.h"

namespace weft::bench {

// Counts latencies in constant memory. A percentile is never too low, and at most 1/32 too high.
class Histogram {
 public:
  void add(Duration latency);
  void merge(const Histogram& other);

  // The latency that this percentage of the samples do not exceed. Zero if there are none.
  [[nodiscard]] Duration percentile(double percent) const;

 private:
  static constexpr unsigned step_bits = 5;  // Each doubling has 32 buckets.

  std::array<uint64_t, size_t{64 - step_bits + 1} << step_bits> counts_{};
  uint64_t longest_ns_ = 0;
};

// What ranks did in a phase. It is sent between them as it lies in memory.
struct Tally {
  uint64_t bytes = 0;
  uint64_t operations = 0;
  double rank_cpu_seconds = 0;
  double node_cpu_seconds = 0;
  double compute_seconds = 0;  // Of the emulated accelerators.
  double stall_seconds = 0;
  Histogram latency;

  void count(uint64_t length, Duration taken);
  void merge(const Tally& other);
};

struct Spread {
  double median = 0;
  double min = 0;
  double max = 0;
};

Spread spread_of(std::vector<double> values);

}  // namespace weft::bench
