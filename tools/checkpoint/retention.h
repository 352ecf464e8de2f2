#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

// Which checkpoints to archive, and which to keep.
namespace weft::checkpoint {

struct Policy {
  uint64_t keep = 0;           // 0 keeps all.
  uint64_t archive_every = 0;  // 0 archives none.

  // By the number of its commit, which neither pruning nor the spacing of steps can change.
  [[nodiscard]] bool wants_archived(uint64_t number) const {
    return archive_every != 0 && number % archive_every == 0;
  }
};

// A whole checkpoint that was committed where it is. No other counts, or is ever pruned.
struct Candidate {
  uint64_t step = 0;
  uint64_t number = 0;
  bool archived = false;
};

// Oldest first.
inline std::vector<uint64_t> steps_to_prune(std::vector<Candidate> candidates, Policy policy) {
  if (policy.keep == 0 || candidates.size() <= policy.keep) return {};
  std::ranges::sort(candidates, {}, &Candidate::step);
  candidates.resize(candidates.size() - policy.keep);
  std::vector<uint64_t> steps;
  for (const Candidate& old : candidates) {
    if (old.archived || !policy.wants_archived(old.number)) steps.push_back(old.step);
  }
  return steps;
}

}  // namespace weft::checkpoint
