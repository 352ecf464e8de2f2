#pragma once

#include <bitset>
#include <optional>
#include <span>
#include <vector>

#include "common/layout/geometry.h"
#include "common/proto/storage.pb.h"

namespace weft {

// The ranges of a checked ReadRangesRequest, and memory for the chunk that holds them.
class WantedRanges {
 public:
  struct Read {
    uint64_t offset = 0;
    std::span<char> memory;
  };

  WantedRanges(const pb::ReadRangesRequest& request, std::span<char> memory);

  // The runs of whole blocks to fetch from the disk.
  [[nodiscard]] const std::vector<Read>& reads() const { return reads_; }

  // Given the stored checksums of each read: the first wanted block that does not match, if any.
  [[nodiscard]] std::optional<uint64_t> find_corruption(
      const std::vector<std::vector<uint64_t>>& stored) const;

  // Moves the wanted bytes to the start of the memory.
  [[nodiscard]] std::string_view pack() const;

 private:
  // Calls `visit` with each range's distance from the start of the memory, and its length.
  void for_each(auto visit) const;

  const pb::ReadRangesRequest& request_;
  std::span<char> memory_;
  uint64_t start_;  // The file offset of the memory.
  std::bitset<chunk_size / block_size> wanted_;
  std::vector<Read> reads_;
};

}  // namespace weft
