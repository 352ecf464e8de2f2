#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/bench/statistics.h"
#include "tools/cli/json.h"
#include "tools/sweep/grid.h"

namespace weft::sweep {

// What else than the grid a result depends on.
struct Origin {
  static Result<Origin> find();

  std::string version;
  std::string build;  // A hash of the program.
  std::string host;
};

// One repeat of one point.
struct Run {
  size_t point = 0;
  uint32_t repeat = 0;                          // From 1.
  std::optional<Result<sim::Outcome>> outcome;  // Nothing until it has run.

  [[nodiscard]] bool succeeded() const { return outcome && outcome->has_value(); }
  [[nodiscard]] bool failed() const { return outcome && !outcome->has_value(); }
};

struct Results {
  Results(Grid given, Origin found);

  Grid grid;
  Origin origin;
  // Repeat by repeat, so that a change in the machine's load touches all points alike.
  std::vector<Run> runs;

  [[nodiscard]] size_t succeeded() const;
  [[nodiscard]] size_t failed() const;

  // The point, with the seed of this repeat.
  [[nodiscard]] Point point_of(const Run& run) const;

  // Of the repeats that succeeded.
  [[nodiscard]] std::vector<sim::Outcome> outcomes(size_t point) const;
  [[nodiscard]] std::optional<bench::Spread> spread(size_t point, const Measure& measure) const;

  [[nodiscard]] cli::Json::Object settings(const Point& point) const;
};

const Measure& rate_of(const Point& point);

// Whether its rates are numbers that a plot can show.
inline bool is_sound(const sim::Outcome& outcome) {
  return outcome.seconds >= 1e-9 && outcome.seconds <= 1e9 && outcome.operations > 0;
}

}  // namespace weft::sweep
