#include "common/layout/checksum.h"

#include <xxhash.h>

#ifdef __x86_64__
#include <xxh_x86dispatch.h>  // Picks the widest vectors at run time, for several times the speed.
#endif

#include "common/runtime/result.h"

namespace weft {
namespace {

std::string_view take_share(uint64_t& offset, std::string_view& bytes) {
  const std::string_view share = bytes.substr(0, block_size - (offset % block_size));
  offset += share.size();
  bytes.remove_prefix(share.size());
  return share;
}

}  // namespace

uint64_t checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

void checksum_blocks(uint64_t offset, std::string_view bytes, std::span<uint64_t> sums) {
  WEFT_ASSERT(sums.size() == blocks_touched(offset, bytes.size()));
  for (uint64_t& sum : sums) sum = checksum(take_share(offset, bytes));
}

std::optional<uint64_t> find_corruption(uint64_t offset, std::string_view bytes,
                                        std::span<const uint64_t> sums) {
  if (sums.size() != blocks_touched(offset, bytes.size())) return offset;
  for (const uint64_t sum : sums) {
    const uint64_t start = offset;
    if (checksum(take_share(offset, bytes)) != sum) return start;
  }
  return std::nullopt;
}

}  // namespace weft
