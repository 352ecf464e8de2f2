#pragma once

#include <array>
#include <cstdint>
#include <utility>

// Code that only a fault leads to. The simulator counts its visits, to show that it has been there.
namespace weft {

#define WEFT_FAULT_POINTS(POINT)  \
  POINT(write_resent)             \
  POINT(torn_write_undone)        \
  POINT(follower_dropped)         \
  POINT(vouch_unanswered)         \
  POINT(primary_stepped_aside)    \
  POINT(lossy_member_dropped)     \
  POINT(lost_write_reported)      \
  POINT(chunk_healed)             \
  POINT(cuts_healed)              \
  POINT(delete_healed)            \
  POINT(stray_freed)              \
  POINT(primary_block_mended)     \
  POINT(follower_block_mended)    \
  POINT(read_turned_from_corrupt) \
  POINT(read_turned_from_silent)  \
  POINT(wiped_store_admitted)     \
  POINT(group_rehomed)            \
  POINT(shard_log_resumed)        \
  POINT(shard_log_diverged)       \
  POINT(shard_range_healed)       \
  POINT(shard_primary_deposed)

enum class FaultPoint : uint8_t {
#define WEFT_FAULT_POINT_ENUMERATOR(name) name,
  WEFT_FAULT_POINTS(WEFT_FAULT_POINT_ENUMERATOR)
#undef WEFT_FAULT_POINT_ENUMERATOR
};

inline constexpr std::array fault_point_names{
#define WEFT_FAULT_POINT_NAME(name) #name,
    WEFT_FAULT_POINTS(WEFT_FAULT_POINT_NAME)
#undef WEFT_FAULT_POINT_NAME
};

inline thread_local std::array<uint64_t, fault_point_names.size()> fault_point_visits{};

inline void reached(FaultPoint point) { ++fault_point_visits[std::to_underlying(point)]; }

}  // namespace weft
