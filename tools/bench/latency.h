#pragma once

#include "tools/bench/statistics.h"
#include "tools/cli/json.h"

// Latencies as the reports of `weft bench` and `weft replay` give them.
namespace weft::bench {

inline double latency_us(const Histogram& histogram, double percent) {
  return histogram.percentile(percent).count() / 1e3;
}

inline cli::Json percentiles_us(const Histogram& histogram) {
  return cli::Json::Object{{"p50", latency_us(histogram, 50)},
                           {"p99", latency_us(histogram, 99)},
                           {"p99.9", latency_us(histogram, 99.9)},
                           {"max", latency_us(histogram, 100)}};
}

}  // namespace weft::bench
