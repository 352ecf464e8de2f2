#pragma once

#include <cstdint>

namespace weft {

inline constexpr uint64_t kib = uint64_t{1} << 10;
inline constexpr uint64_t mib = uint64_t{1} << 20;
inline constexpr uint64_t gib = uint64_t{1} << 30;

constexpr uint64_t round_down(uint64_t value, uint64_t step) { return value - (value % step); }
constexpr uint64_t round_up(uint64_t value, uint64_t step) {
  return round_down(value + step - 1, step);
}

}  // namespace weft
