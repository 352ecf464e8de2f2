#pragma once

#include "tools/top/frame.h"
#include "tools/top/snapshot.h"

namespace weft::top {

// What happened between two snapshots. No figure is negative, whatever they hold.
Frame frame_between(const Snapshot& earlier, const Snapshot& latest);

// The snapshot to compare the next one with. Whoever was silent keeps its earlier counts, so what
// it did meanwhile shows once it answers.
Snapshot carried_over(const Snapshot& earlier, Snapshot latest);

}  // namespace weft::top
