#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "tools/sweep/keys.h"

// A grid of trials, as docs/sweep.md describes it.
namespace weft::sweep {

// A figure that a trial gives.
struct Measure {
  std::string_view name;
  std::string_view unit;
  double (*of)(const sim::Outcome&);
};

inline constexpr Measure seconds{"seconds", "Seconds",
                                 [](const sim::Outcome& done) { return done.seconds; }};
inline constexpr Measure data_rate{
    "mib_per_s", "MiB/s", [](const sim::Outcome& done) { return done.bytes / done.seconds / mib; }};
inline constexpr Measure operation_rate{"ops_per_s", "Operations/s", [](const sim::Outcome& done) {
                                          return done.operations / done.seconds;
                                        }};
inline constexpr std::array measures{&seconds, &data_rate, &operation_rate};

// A key that the grid gives, with its values, which all differ.
struct Axis {
  const Key* key = nullptr;
  std::vector<Value> values;

  [[nodiscard]] bool varies() const { return values.size() > 1; }
};

struct Grid {
  std::string title;
  bool simulated = true;
  uint32_t repeats = 3;
  Duration timeout = 1h;

  std::vector<Axis> axes;     // In the order of the file, and never none.
  std::vector<Point> points;  // Every combination. The last axis changes fastest.

  size_t x = 0;  // These two are indices of axes.
  std::optional<size_t> series;
  const Measure* y = nullptr;  // If null, each plot has the rate of its workload.
  bool log_scale = false;

  [[nodiscard]] const char* mode() const { return simulated ? "simulated" : "local"; }
  [[nodiscard]] size_t trials() const { return points.size() * repeats; }

  // Those of the model count only in the simulator.
  [[nodiscard]] std::vector<const Key*> keys() const;

  // What sets a point apart from the others, such as "servers 4, stripe_size 1 MiB".
  [[nodiscard]] std::string describe(const Point& point) const;
};

// A failure names the file and the line.
Result<Grid> read_grid(const std::string& path);

}  // namespace weft::sweep
