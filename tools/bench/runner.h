#pragma once

#include <string>
#include <vector>

#include "tools/bench/report.h"

namespace weft::bench {

struct Plan {
  std::vector<std::string> directories;
  std::vector<Workload> workloads;
  double scale = 1;
  int repeats = 3;
  bool direct = false;
  bool quiet = false;
};

// Every rank calls this, and rank 0 gets the report. However it ends, the team is disbanded and the
// run's files are removed.
Result<Report> run_plan(const Plan& plan, Team& team);

}  // namespace weft::bench
