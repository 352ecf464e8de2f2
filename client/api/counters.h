#pragma once

#include <array>
#include <atomic>

#include "client/api/memory.h"

namespace weft::api {

// The bytes come first, by Path and then by Direction.
inline constexpr std::array counter_names{
    "host_read_bytes",   "host_write_bytes",   "direct_read_bytes", "direct_write_bytes",
    "staged_read_bytes", "staged_write_bytes", "network_bytes",     "requests"};

inline std::array<std::atomic<uint64_t>, counter_names.size()> counters;

inline auto& network_bytes = counters[6];
inline auto& requests_made = counters[7];

inline std::atomic<uint64_t>& bytes_by(Path path, Direction direction) {
  return counters[(2 * std::to_underlying(path)) + std::to_underlying(direction)];
}

}  // namespace weft::api
