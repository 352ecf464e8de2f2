#pragma once

#include <utility>

#include "meta/placement/policy.h"

namespace weft::meta::policy {

// Draws two targets for each stripe, and takes the less loaded.
inline void draw_two(std::span<TargetId> targets, size_t count, Occasion& occasion) {
  Gauge<TargetId>& load = occasion.figures.target_load;
  for (size_t i = 0; i < count && i + 1 < targets.size(); ++i) {
    for (const size_t place : {i, i + 1}) {
      std::swap(targets[place], targets[place + occasion.dice.below(targets.size() - place)]);
    }
    if (load.of(targets[i + 1]) < load.of(targets[i])) std::swap(targets[i], targets[i + 1]);
    // An extent over all of them loads none more than another.
    if (count < targets.size()) load.charge(targets[i]);
  }
}

inline constexpr DataPolicy least_of_two{
    .name = "least-of-two", .needs_figures = true, .choose = draw_two};

}  // namespace weft::meta::policy
