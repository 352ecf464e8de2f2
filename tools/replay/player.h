#pragma once

#include <functional>

#include "tools/replay/report.h"
#include "tools/replay/script.h"
#include "tools/replay/stage.h"

namespace weft::replay {

struct Manner {
  std::optional<double> speed = 1;  // Without one, nothing waits for its time.
  size_t most_threads = 256;
  bool direct = false;
};

// Plays the script on a stage that has its props. Meanwhile it calls `pulse` with the count of
// operations that are over, and stops if that fails.
Result<Results> play(Script& script, const Stage& stage, const Manner& manner,
                     const std::function<Status(uint64_t)>& pulse);

}  // namespace weft::replay
