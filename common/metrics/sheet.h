#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/metrics/catalog.h"
#include "common/metrics/meter.h"

namespace weft::metrics {

// The names are literals.
using Labels = std::vector<std::pair<std::string_view, std::string>>;

inline Labels label(std::string_view name, uint64_t id) { return {{name, std::to_string(id)}}; }

// A copy of some figures, which may go to another thread. Those with the same family and labels add
// up, which is how the reactors of a process come to one figure.
class Sheet {
 public:
  struct Sample {
    double value = 0;  // Of a counter or a gauge.
    Latency latency;   // Of a histogram.
  };
  struct Column {
    Family family;
    std::map<Labels, Sample> samples;
  };

  void add(const Family& family, double value, Labels labels = {});
  void add(const MeterFamilies& families, const Meters& meters);
  void add(const Sheet& other);

  // By name.
  [[nodiscard]] const std::map<std::string_view, Column>& columns() const { return columns_; }

 private:
  void add_sample(const Family& family, Labels labels, const Sample& sample);

  std::map<std::string_view, Column> columns_;
};

}  // namespace weft::metrics
