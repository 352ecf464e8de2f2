#pragma once

#include "common/runtime/sync.h"

namespace weft::meta {

// While one is in force, the shard commits nothing that it leads and forgets no decision. If all
// shards take snapshots meanwhile, each transaction is in all of them, or in none, or has both its
// intents and its decision there. It lapses by itself, so a caller that dies stalls nobody for
// long.
class Pause {
 public:
  static constexpr Duration longest = 2s;

  // Says no while another is in force.
  [[nodiscard]] bool begin(uint64_t id) {
    if (in_force()) return id == id_;
    id_ = id;
    until_ = now() + longest;
    return true;
  }

  // Says whether it held all along.
  bool end(uint64_t id) {
    if (!holds(id)) return false;
    id_ = 0;
    ended_.wake_all();
    return true;
  }

  [[nodiscard]] bool in_force() const { return id_ != 0 && now() < until_; }
  [[nodiscard]] bool holds(uint64_t id) const { return id == id_ && in_force(); }

  Task<> wait() {
    while (in_force()) co_await ended_.wait_until(until_);
  }

 private:
  uint64_t id_ = 0;
  Instant until_;
  WaitQueue ended_;
};

}  // namespace weft::meta
