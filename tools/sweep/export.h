#pragma once

#include <string>

#include "tools/sweep/results.h"

// A sweep's results for programs.
namespace weft::sweep {

std::string points_csv(const Results& results);
std::string trials_csv(const Results& results);
cli::Json as_json(const Results& results, const std::string& dir);

}  // namespace weft::sweep
