#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "common/proto/seal.pb.h"
#include "common/runtime/result.h"

namespace weft {

// What a walk has found of a tree, as it left it. A file counts once for each name that it has
// there.
struct SealCensus {
  uint64_t files = 0;
  uint64_t directories = 0;
  uint64_t bytes = 0;
  uint64_t sealed = 0;
  uint64_t unsealing = 0;
  uint64_t failed = 0;
  std::chrono::steady_clock::time_point changeable_at;  // Of all that is being unsealed.
};

struct SealWatcher {
  std::function<void(const SealCensus&)> progress;
  std::function<void(const std::string& path, const Error&)> failure;
};

// Seals, unseals or counts a directory on a mount, and all below it. It goes on past what the
// caller may not touch, and gives up at any other failure.
Result<SealCensus> walk_seals(const std::string& path, const pb::SealWish& wish,
                              const SealWatcher& watcher);

}  // namespace weft
