#pragma once

#include <functional>
#include <map>

#include "tools/sim/core/timeline.h"

namespace weft::sim {

// One direction of a link. All that is passing has an equal share of its rate.
class SharedLink : Pinned {
 public:
  // A rate of 0 is no limit.
  SharedLink(Timeline& timeline, double bytes_per_second)
      : timeline_(timeline), bytes_per_ns_(bytes_per_second / 1e9) {}

  void pass(uint64_t bytes, std::function<void()> passed);

 private:
  void catch_up();
  void await_first();

  Timeline& timeline_;
  double bytes_per_ns_;

  // What each user has been able to pass since the link was idle. All gain alike, so a user is done
  // at a figure that is known when it comes, and nobody's end moves when others come and go.
  double served_bytes_ = 0;
  Instant served_to_;
  std::multimap<double, std::function<void()>> users_;
  uint64_t alarms_ = 0;  // Only the last one counts.
};

}  // namespace weft::sim
