#pragma once

#include <tuple>

#include "common/proto/inode.pb.h"
#include "common/runtime/reactor.h"

namespace weft {

inline pb::Time file_time_now(Duration ahead = 0ns) {
  const auto since_epoch = wall_time().time_since_epoch() + ahead;
  const auto seconds = std::chrono::floor<std::chrono::seconds>(since_epoch);
  pb::Time time;
  time.set_seconds(seconds.count());
  time.set_nanoseconds(static_cast<uint32_t>(Duration(since_epoch - seconds).count()));
  return time;
}

inline bool is_before(const pb::Time& a, const pb::Time& b) {
  return std::tuple(a.seconds(), a.nanoseconds()) < std::tuple(b.seconds(), b.nanoseconds());
}

inline pb::Time later_of(const pb::Time& a, const pb::Time& b) { return is_before(a, b) ? b : a; }

}  // namespace weft
