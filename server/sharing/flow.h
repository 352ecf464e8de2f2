#pragma once

#include "common/rpc/requester.h"

namespace weft {

// One job's reads, or its writes. No flow may have to queue behind another before it has reached
// the scheduler.
struct Flow {
  JobId job{};
  bool writing = false;

  auto operator<=>(const Flow&) const = default;
};

}  // namespace weft
