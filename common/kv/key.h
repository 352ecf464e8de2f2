#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "common/runtime/result.h"

namespace weft {

static_assert(std::endian::native == std::endian::little);

// A key is a tag byte and then numbers, each in eight big-endian bytes so that keys sort by them.
template <class... Numbers>
std::string make_key(char tag, Numbers... numbers) {
  std::string key(1, tag);
  key.reserve(1 + (sizeof(uint64_t) * sizeof...(numbers)));
  [[maybe_unused]] const auto append = [&key](uint64_t number) {
    const uint64_t big_endian = std::byteswap(number);
    key.append(reinterpret_cast<const char*>(&big_endian), sizeof big_endian);
  };
  (append(static_cast<uint64_t>(numbers)), ...);
  return key;
}

// The number at that position in a key, counted from 0.
inline uint64_t key_number(std::string_view key, size_t position) {
  const size_t at = 1 + (position * sizeof(uint64_t));
  WEFT_ASSERT(key.size() >= at + sizeof(uint64_t));
  uint64_t big_endian = 0;
  std::memcpy(&big_endian, &key[at], sizeof big_endian);
  return std::byteswap(big_endian);
}

}  // namespace weft
