#pragma once

#include "client/api/memory.h"

namespace weft::gpu {

struct MemoryOptions {
  bool strict = false;
  bool synchronized = false;
};

// Null for host memory.
Result<std::unique_ptr<api::Memory>> adopt_memory(std::span<char> memory, MemoryOptions options);

// For an address that the CPU cannot use either: what may have hidden it from CUDA, if anything.
std::string why_unrecognised();

}  // namespace weft::gpu
