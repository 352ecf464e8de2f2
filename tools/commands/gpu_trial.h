#pragma once

#include <optional>
#include <string>

#include "client/gpu/allocation.h"

namespace weft::commands {

// A directory on a mount, or else a cluster's config.
struct TrialPlace {
  std::string path;
  bool mounted = false;
};

// The bytes that libweft counted for each path.
struct Trial {
  uint64_t direct_bytes = 0;
  uint64_t staged_bytes = 0;
};

// Writes the memory to a file without a name, reads it back, and compares.
Result<Trial> run_trial(const TrialPlace& place, gpu::OwnedMemory& memory);

}  // namespace weft::commands
