#pragma once

#include <cstdint>

// The instance of a store that "weft restore" has made. Unlike an empty store, it may take the
// place of a shard's last copy. Other instances are odd, so none is taken for one.
namespace weft {

inline constexpr uint64_t restored_mask = 0xffff;
inline constexpr uint64_t restored_bits = 0xbac0;

constexpr uint64_t restored_instance(uint64_t random) {
  return (random & ~restored_mask) | restored_bits;
}
constexpr bool is_restored(uint64_t instance) {
  return (instance & restored_mask) == restored_bits;
}

}  // namespace weft
