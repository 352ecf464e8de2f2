#pragma once

#include <string>
#include <vector>

#include "tools/bench/workloads.h"
#include "tools/cli/json.h"

namespace weft::bench {

// One phase in one directory, over all ranks and repeats.
struct Measurement {
  Phase phase;
  size_t directory = 0;
  std::vector<double> seconds;  // Of each repeat. They all do the same work.
  Tally total;
};

struct Report {
  struct Directory {
    std::string path;
    std::string mount;
  };

  std::vector<std::pair<std::string, std::string>> facts;  // Versions and settings.
  std::vector<Directory> directories;
  std::vector<Measurement> measurements;  // Those of one phase are adjacent.
};

void print_report(const Report& report);
cli::Json as_json(const Report& report);
std::string as_html(const Report& report);

}  // namespace weft::bench
