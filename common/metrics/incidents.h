#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

// Rare events that an operator should hear of, counted wherever they happen.
namespace weft::metrics {

enum class Incident : uint8_t { corrupt_data, lost_writes, session_lost, transfer_stalled };

inline constexpr std::array<std::string_view, 4> incident_names{"corrupt_data", "lost_writes",
                                                                "session_lost", "transfer_stalled"};

// Each reactor has its own.
inline thread_local std::array<uint64_t, incident_names.size()> incidents{};

inline void count(Incident incident) { ++incidents.at(std::to_underlying(incident)); }

}  // namespace weft::metrics
