#include "tools/bench/statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace weft::bench {

void Histogram::add(Duration latency) {
  const uint64_t ns = std::max<int64_t>(latency.count(), 0);
  const uint64_t shift = std::bit_width(ns >> (step_bits + 1));
  ++counts_[(shift << step_bits) + (ns >> shift)];
  longest_ns_ = std::max(longest_ns_, ns);
}

void Histogram::merge(const Histogram& other) {
  for (size_t i = 0; i < counts_.size(); ++i) counts_[i] += other.counts_[i];
  longest_ns_ = std::max(longest_ns_, other.longest_ns_);
}

Duration Histogram::percentile(double percent) const {
  const uint64_t total = std::accumulate(counts_.begin(), counts_.end(), uint64_t{0});
  const double wanted = std::max(1.0, std::ceil(percent * total / 100));
  uint64_t seen = 0;
  for (uint64_t i = 0; i < counts_.size(); ++i) {
    seen += counts_[i];
    if (seen < wanted) continue;
    const uint64_t shift = std::max<uint64_t>(i >> step_bits, 1) - 1;
    const uint64_t top = ((i - (shift << step_bits) + 1) << shift) - 1;
    return Duration(std::min(top, longest_ns_));
  }
  return {};
}

void Tally::count(uint64_t length, Duration taken) {
  bytes += length;
  ++operations;
  latency.add(taken);
}

void Tally::merge(const Tally& other) {
  bytes += other.bytes;
  operations += other.operations;
  rank_cpu_seconds += other.rank_cpu_seconds;
  node_cpu_seconds += other.node_cpu_seconds;
  compute_seconds += other.compute_seconds;
  stall_seconds += other.stall_seconds;
  latency.merge(other.latency);
}

Spread spread_of(std::vector<double> values) {
  if (values.empty()) return {};
  std::ranges::sort(values);
  return {.median = std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]),
          .min = values.front(),
          .max = values.back()};
}

}  // namespace weft::bench
