#include "tools/sweep/results.h"

#include <algorithm>
#include <cmath>
#include <fstream>

#include "common/layout/partition.h"
#include "tools/host/name.h"

namespace weft::sweep {
namespace {

cli::Json as_json(const Value& value) {
  if (!value.number) return value.label;
  if (*value.number == std::floor(*value.number)) return static_cast<int64_t>(*value.number);
  return *value.number;
}

}  // namespace

// The version would not do: whoever studies a policy rebuilds the program between sweeps.
Result<Origin> Origin::find() {
  std::ifstream program("/proc/self/exe", std::ios::binary);
  if (!program) return fail_errno("cannot read the weft program");
  std::string hashes;
  for (std::string block(mib, '\0'); program;) {
    program.read(block.data(), std::ssize(block));
    hashes += std::to_string(name_hash(std::string_view(block).substr(0, program.gcount())));
  }
  return Origin{.version = WEFT_VERSION,
                .build = fmt::format("{:016x}", name_hash(hashes)),
                .host = host_name()};
}

Results::Results(Grid given, Origin found) : grid(std::move(given)), origin(std::move(found)) {
  for (uint32_t repeat = 1; repeat <= grid.repeats; ++repeat) {
    for (size_t point = 0; point < grid.points.size(); ++point) {
      runs.push_back({.point = point, .repeat = repeat});
    }
  }
}

size_t Results::succeeded() const { return std::ranges::count_if(runs, &Run::succeeded); }
size_t Results::failed() const { return std::ranges::count_if(runs, &Run::failed); }

Point Results::point_of(const Run& run) const {
  Point point = grid.points[run.point];
  point.trial.seed += run.repeat - 1;
  return point;
}

std::vector<sim::Outcome> Results::outcomes(size_t point) const {
  std::vector<sim::Outcome> found;
  for (size_t i = point; i < runs.size(); i += grid.points.size()) {
    if (runs[i].succeeded()) found.push_back(**runs[i].outcome);
  }
  return found;
}

std::optional<bench::Spread> Results::spread(size_t point, const Measure& measure) const {
  const std::vector<sim::Outcome> found = outcomes(point);
  if (found.empty()) return std::nullopt;
  std::vector<double> values(found.size());
  std::ranges::transform(found, values.begin(), measure.of);
  return bench::spread_of(values);
}

cli::Json::Object Results::settings(const Point& point) const {
  cli::Json::Object all;
  for (const Key* key : grid.keys()) all.emplace_back(key->name, as_json(key->get(point)));
  return all;
}

const Measure& rate_of(const Point& point) {
  return sim::moves_data(point.trial.workload) ? data_rate : operation_rate;
}

}  // namespace weft::sweep
