#pragma once

#include <chrono>
#include <cstdint>

#include "common/runtime/pinned.h"

namespace weft {

using namespace std::chrono_literals;

using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::steady_clock::time_point;
using WallTime = std::chrono::system_clock::time_point;

// The seam for time and chance. Code that reads either elsewhere cannot be replayed from a seed.
class Clock : Pinned {
 public:
  virtual ~Clock() = default;

  virtual Instant now() = 0;
  virtual WallTime wall_time() = 0;
  virtual uint64_t random() = 0;
};

class SystemClock final : public Clock {
 public:
  Instant now() override { return std::chrono::steady_clock::now(); }
  WallTime wall_time() override { return std::chrono::system_clock::now(); }
  uint64_t random() override;
};

inline double in_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace weft
