#pragma once

#include "tools/checkpoint/run.h"

namespace weft::checkpoint {

struct Pruning {
  std::vector<uint64_t> archived;
  std::vector<uint64_t> pruned;
  std::vector<std::string> problems;  // None stops the work on other steps.
};

// What the commit that comes before a pruning has published. That step is spared, however low.
struct Fresh {
  uint64_t step = 0;
  bool was_read = false;
};

// Applies the run's policy: archives what is due, and then removes what is not to be kept. It first
// finishes what a killed one has left.
Pruning prune(const Run& run, std::optional<Fresh> fresh, const Watcher& watch);

}  // namespace weft::checkpoint
