#pragma once

#include <utility>

#include "meta/placement/policy.h"

namespace weft::meta::policy {

// Any target is as likely as any other.
inline void draw_evenly(std::span<TargetId> targets, size_t count, Occasion& occasion) {
  for (size_t i = 0; i < count; ++i) {
    std::swap(targets[i], targets[i + occasion.dice.below(targets.size() - i)]);
  }
}

inline constexpr DataPolicy seeded_random{.name = "random", .choose = draw_evenly};

}  // namespace weft::meta::policy
