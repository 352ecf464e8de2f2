#pragma once

#include <bit>
#include <cstdint>
#include <vector>

namespace weft::client {

// A Bloom filter of a partition's name hashes. The kernel looks a name up before it creates it;
// with this, even a directory far too large to cache answers that without a round trip.
class NameFilter {
 public:
  explicit NameFilter(uint64_t names)
      : room_(2 * (names + least_room)), bits_(std::bit_ceil(room_ * bits_per_name)) {}

  void add(uint64_t hash) {
    for (uint64_t i = 0; i < probes; ++i) bits_[bit(hash, i)] = true;
    if (room_ > 0) --room_;
  }

  [[nodiscard]] bool may_contain(uint64_t hash) const {
    for (uint64_t i = 0; i < probes; ++i) {
      if (!bits_[bit(hash, i)]) return false;
    }
    return true;
  }

  // A full filter is still right, but says "maybe" too often.
  [[nodiscard]] bool is_full() const { return room_ == 0; }
  [[nodiscard]] size_t bytes() const { return bits_.size() / 8; }

  bool whole = false;  // Until every name is in, it proves nothing.

 private:
  static constexpr uint64_t least_room = 512;
  static constexpr uint64_t bits_per_name = 12;
  static constexpr uint64_t probes = 4;

  [[nodiscard]] size_t bit(uint64_t hash, uint64_t probe) const {
    return (hash + (probe * ((hash >> 27) | 1))) & (bits_.size() - 1);
  }

  uint64_t room_;
  std::vector<bool> bits_;
};

}  // namespace weft::client
