#pragma once

#include <string>

#include "tools/sim/trial.h"

namespace weft::sweep {

// Does what sim::simulate does, on a new cluster of real processes in the directory. However it
// ends, the caller must call remove_cluster.
Result<sim::Outcome> run_locally(const sim::Trial& trial, const std::string& dir);

}  // namespace weft::sweep
