#include "client/core/cache/policy.h"

#include <algorithm>

#include "common/layout/geometry.h"

namespace weft::client {
namespace {

// With their tallies, these take 40 MiB.
constexpr uint64_t max_seen = 8 * mib;
constexpr uint64_t seen_per_tally = 8;

// A streak is long at this fraction of the cache.
constexpr uint64_t streak_divisor = 8;

// Entries that were forgotten look new, so one that is known outweighs several that are not.
constexpr uint64_t weight_of_known = 8;

// A segment counts as used once this fraction of it was read, or one hot file would pin it all.
constexpr uint64_t use_divisor = 8;

// A tally has to last three epochs, so it yields its slot to one in this many.
constexpr uint64_t tally_stickiness = 16;

}  // namespace

CachePolicy::CachePolicy(uint64_t capacity_bytes)
    : seen_(round_up(std::clamp<uint64_t>(capacity_bytes / block_size, 1, max_seen), block_size)),
      tallies_(seen_.size() / seen_per_tally),
      long_streak_bytes_(capacity_bytes / streak_divisor) {}

void CachePolicy::note_fill(uint32_t segment, uint64_t bytes) {
  keep(segment);
  segments_[segment].bytes += bytes;
}

void CachePolicy::note_hit(uint32_t segment, const Access& access) {
  if (access.from_start) {
    mark_seen(access.key);
    note_sighting(access.entry_bytes, false);
  }
  Segment& hit = segments_.at(segment);
  hit.read_bytes += access.bytes;
  if (hit.read_bytes >= hit.bytes / use_divisor) keep(segment);
}

void CachePolicy::note_miss(const Access& access) {
  ++clock_;
  if (access.from_start) note_sighting(access.entry_bytes, mark_seen(access.key));

  Tally& tally = tallies_[access.key % tallies_.size()];
  if (!unused_since(tally.since)) {
    tally = {.key = access.key, .since = clock_};
  } else if (tally.key != access.key) {
    if (!access.from_start || clock_ % tally_stickiness != 0) return;
    tally = {.key = access.key, .since = clock_};
  }
  tally.bytes += access.bytes;
}

void CachePolicy::note_emptied(uint32_t segment) {
  by_use_.erase({segments_.at(segment).used_at, segment});
  segments_[segment] = {};
}

void CachePolicy::note_sighting(uint64_t bytes, bool is_new) {
  if (!is_new) {
    streak_bytes_ -= std::min(streak_bytes_, bytes * weight_of_known);
    return;
  }
  if (streak_bytes_ == 0) streak_start_ = clock_;
  streak_bytes_ = std::min(streak_bytes_ + bytes, 2 * long_streak_bytes_);
}

std::optional<uint32_t> CachePolicy::victim_for(const Access& access) const {
  if (streak_bytes_ >= long_streak_bytes_) {
    if (const auto victim = unused_since(streak_start_)) return victim;
  }
  // Halfway into the third reading, since reading ahead can fetch a little twice.
  const Tally& tally = tallies_[access.key % tallies_.size()];
  if (tally.key != access.key || 2 * tally.bytes < 5 * access.entry_bytes) return std::nullopt;
  return unused_since(tally.since);
}

std::optional<uint32_t> CachePolicy::unused_since(uint64_t time) const {
  if (by_use_.empty() || by_use_.begin()->first > time) return std::nullopt;
  return by_use_.begin()->second;
}

void CachePolicy::keep(uint32_t segment) {
  if (segment >= segments_.size()) segments_.resize(segment + 1);
  Segment& kept = segments_[segment];
  by_use_.erase({kept.used_at, segment});
  kept.used_at = ++clock_;
  kept.read_bytes = 0;
  by_use_.emplace(kept.used_at, segment);
}

bool CachePolicy::mark_seen(uint64_t key) {
  const auto mark = static_cast<uint16_t>((key >> 48) | 1);
  return std::exchange(seen_[key % seen_.size()], mark) != mark;
}

std::span<char> CachePolicy::memory() {
  return {reinterpret_cast<char*>(seen_.data()), seen_.size() * sizeof(uint16_t)};
}

}  // namespace weft::client
