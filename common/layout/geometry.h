#pragma once

#include <cstdint>

#include "common/runtime/units.h"

namespace weft {

// Both are aligned by file offset. A block is what one checksum covers and the least that a target
// allocates. A chunk is what one index record describes and the most that one request moves.
inline constexpr uint64_t block_size = 4 * kib;
inline constexpr uint64_t chunk_size = mib;

inline constexpr uint64_t max_file_size = uint64_t{1} << 60;
inline constexpr uint64_t max_inline_size = 4 * kib;

}  // namespace weft
