#pragma once

#include <csignal>
#include <vector>

#include "common/runtime/result.h"

// For a command that must tidy up before it ends.
namespace weft {

struct Interruptions {
  std::vector<int> caught_once{SIGINT};  // A second of the kind kills, in case we are stuck.
  std::vector<int> caught_always{SIGTERM, SIGHUP};
};

// From now on these only make check_signals fail, and SIGPIPE is ignored.
void catch_signals(const Interruptions& signals = {});
Status check_signals();

}  // namespace weft
