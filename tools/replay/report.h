#pragma once

#include <map>
#include <vector>

#include "tools/bench/statistics.h"
#include "tools/cli/json.h"
#include "tools/replay/performer.h"
#include "tools/replay/script.h"

namespace weft::replay {

// What the steps came to.
struct Results {
  struct Row {
    bench::Tally played;
    bench::Tally traced;  // Of the operations whose duration the trace gives.
  };

  struct Difference {
    Step step;
    Outcome outcome;
  };

  std::map<Op, Row> rows;
  uint64_t operations = 0;
  uint64_t added = 0;
  uint64_t different = 0;
  uint64_t failed = 0;  // Those of the different ones that had succeeded in the trace.
  std::vector<Difference> first_differences;  // By line.
  std::optional<bench::Histogram> lag;        // How late operations began, if they were paced.
  size_t threads = 0;
  Duration elapsed{};

  void count(const Step& step, const Outcome& outcome);
};

struct Report {
  const Script& script;
  const Results& results;
  std::optional<double> speed;
  std::optional<std::string> kept_directory;
};

void print_report(const Report& report);
cli::Json as_json(const Report& report);

}  // namespace weft::replay
