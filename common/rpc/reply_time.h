#pragma once

#include <algorithm>

#include "common/rpc/call_report.h"
#include "common/rpc/frame.h"

namespace weft {

// Says in a reply's header where the time went that its handler has taken.
inline void write_time(const ServerTime& time, Duration taken, FrameHeader& header) {
  const auto in_microseconds = [](Duration duration) {
    return static_cast<uint32_t>(std::clamp<int64_t>((duration + 500ns) / 1us, 0, UINT32_MAX));
  };
  header.target = time.target ? raw(*time.target) + 1 : 0;
  header.queued_us = in_microseconds(time.queued);
  header.served_us = in_microseconds(taken - time.queued - time.moving);
}

}  // namespace weft
