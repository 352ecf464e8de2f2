#pragma once

#include <string>

#include "tools/sweep/journal.h"

namespace weft::sweep {

// Runs each trial that has not succeeded yet, and records it. A trial's failure is no failure of
// this, but a signal is, after catch_signals. The directory is the journal's.
Status run_missing(Results& results, const Journal& journal, const std::string& dir, bool quiet);

}  // namespace weft::sweep
