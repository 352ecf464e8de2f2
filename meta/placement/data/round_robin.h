#pragma once

#include <algorithm>

#include "meta/placement/policy.h"

namespace weft::meta::policy {

// Each file starts on the target after the last one's first, and goes on in order.
inline void take_in_turn(std::span<TargetId> targets, size_t /*count*/, Occasion& occasion) {
  const auto first = static_cast<ptrdiff_t>(occasion.turn % targets.size());
  std::ranges::rotate(targets, targets.begin() + first);
}

inline constexpr DataPolicy round_robin{.name = "round-robin", .choose = take_in_turn};

}  // namespace weft::meta::policy
