#pragma once

#include <utility>
#include <vector>

#include "common/runtime/units.h"
#include "meta/placement/policy.h"

namespace weft::meta::policy {

// A target's chance is its share of the free space, so all fill up at about the same time. Always
// taking the emptiest would send every new file there.
inline void draw_by_free_space(std::span<TargetId> targets, size_t count, Occasion& occasion) {
  std::vector<uint64_t> weights(targets.size());
  uint64_t total = 0;
  for (size_t i = 0; i < targets.size(); ++i) {
    // In MiB the sum cannot overflow. The one more lets a file be striped over full targets too.
    weights[i] = (occasion.figures.free_bytes.of(targets[i]) / mib) + 1;
    total += weights[i];
  }
  for (size_t i = 0; i < count; ++i) {
    size_t drawn = i;
    for (uint64_t mark = occasion.dice.below(total); mark >= weights[drawn]; ++drawn) {
      mark -= weights[drawn];
    }
    total -= weights[drawn];
    std::swap(targets[i], targets[drawn]);
    std::swap(weights[i], weights[drawn]);
  }
}

inline constexpr DataPolicy free_space{
    .name = "free-space", .needs_figures = true, .choose = draw_by_free_space};

}  // namespace weft::meta::policy
