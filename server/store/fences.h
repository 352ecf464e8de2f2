#pragma once

#include <deque>
#include <set>

#include "common/cluster/ids.h"
#include "common/kv/kv_store.h"

namespace weft {

// The sessions whose writes a target refuses.
class Fences {
 public:
  // The oldest go first. By then their writes have long passed any deadline.
  static constexpr size_t max_count = 65536;

  explicit Fences(KvStore& store) : store_(store) {}

  Status load();

  // Durable after the store's next sync.
  Status add(SessionId session);

  [[nodiscard]] bool contains(SessionId session) const { return sessions_.contains(session); }
  [[nodiscard]] const std::deque<SessionId>& oldest_first() const { return order_; }

 private:
  KvStore& store_;
  std::set<SessionId> sessions_;
  std::deque<SessionId> order_;  // Oldest first, with ordinals that end just before the next.
  uint64_t next_ordinal_ = 0;
};

}  // namespace weft
