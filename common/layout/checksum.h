#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "common/layout/geometry.h"

// XXH3-64 over the blocks of a file. A stored checksum covers a whole block, padded with zeros. A
// write that fills part of a block carries the checksum of that part alone.
namespace weft {

uint64_t checksum(std::string_view bytes);

// How many blocks the range touches.
constexpr size_t blocks_touched(uint64_t offset, uint64_t length) {
  if (length == 0) return 0;
  return ((offset + length - 1) / block_size) - (offset / block_size) + 1;
}

// Fills in one checksum for each block's share of the bytes, which lie at that file offset.
void checksum_blocks(uint64_t offset, std::string_view bytes, std::span<uint64_t> sums);

// The file offset of the first share that does not match, if any. A wrong count fails at `offset`.
std::optional<uint64_t> find_corruption(uint64_t offset, std::string_view bytes,
                                        std::span<const uint64_t> sums);

}  // namespace weft
