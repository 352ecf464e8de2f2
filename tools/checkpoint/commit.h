#pragma once

#include "common/runtime/clock.h"
#include "tools/checkpoint/run.h"

namespace weft::checkpoint {

struct CommitRequest {
  std::string staging;  // A name in the run.
  uint64_t step = 0;
  Duration patience{};  // For files that are still open for writing.
};

struct Commit {
  Manifest manifest;
  bool repeated = false;  // Another command had published it, so this one has not read it.
};

// Publishes the staging directory as a step, by one rename, and returns once that is durable. It
// may be repeated after a failure or a kill at any point, and by several processes at once.
Result<Commit> commit(const Run& run, const CommitRequest& request, const Watcher& watch);

}  // namespace weft::checkpoint
