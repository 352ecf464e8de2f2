#pragma once

#include "client/core/cache/drive.h"
#include "client/core/cache/index.h"
#include "client/core/cache/policy.h"
#include "common/proto/control.pb.h"

namespace weft::client {

inline constexpr uint64_t min_cache_size = 8 * mib;
inline constexpr uint64_t max_cache_size = 64 * kib * gib;

// Runs of whole blocks on a local drive, of up to a chunk each, under names whose bytes never
// change. It is never synced: whatever a crash or the drive has damaged fails its checksum, which
// also covers the name, and is dropped. Destroy the reactor's tasks before it.
class CacheStore : Pinned {
 public:
  struct Shape {
    std::string cluster;
    uint64_t size_bytes = 0;
    uint64_t index_bytes = 0;
    size_t depth = 1;  // As CacheDrive's.
  };

  struct Name {
    std::array<uint64_t, 6> words{};
    uint64_t length = 0;

    bool operator==(const Name&) const = default;
  };

  struct Range {
    uint64_t offset = 0;  // In the entry.
    uint64_t length = 0;
  };

  using Place = CacheIndex::Place;

  // The disk is attached.
  CacheStore(Disk& disk, const Shape& shape);

  // Takes in what an earlier mount has left, and keeps that up to date from then on.
  Task<> open();
  Task<> save();

  [[nodiscard]] uint64_t key_of(const Name& name) const { return sum_of(name, {}); }
  [[nodiscard]] std::optional<Place> find(const Name& name) const;

  // Gives the range's bytes, verified. The memory is aligned, and has room for the whole entry.
  Task<Result<std::string_view>> read(Place place, Name name, Range range, char* memory,
                                      CacheDrive::Owner owner);

  // Notes a miss, and sets room aside for the entry if it deserves any.
  std::optional<Place> admit(const Name& name, Range range);

  // For warming, which displaces what has not been used since that time on the policy's clock.
  std::optional<Place> admit_unless_used(const Name& name, uint64_t since);
  void keep(const Place& place) { policy_.keep(place.segment); }

  Task<Status> write(Place place, Name name, std::string_view bytes, CacheDrive::Owner owner);

  [[nodiscard]] const CacheDrive& drive() const { return drive_; }
  void describe(pb::CacheStats& stats) const;

 private:
  [[nodiscard]] uint64_t sum_of(const Name& name, std::span<const uint64_t> block_sums) const;
  [[nodiscard]] CachePolicy::Access access_of(const Name& name, Range range) const;
  std::optional<Place> allocate(const Name& name, std::optional<uint32_t> victim);
  Task<Status> load_summaries(uint32_t* next);
  Task<> save_summaries();
  Task<> save_seen();
  Task<> keep_saving();

  uint64_t size_bytes_;
  uint64_t salt_;
  CacheDrive drive_;
  CachePolicy policy_{size_bytes_};
  uint64_t seen_offset_ = size_bytes_ - policy_.memory().size();
  CacheIndex index_;
  Instant full_until_;  // The drive has no room for another segment.
  bool seen_changed_ = false;
  Mutex saving_;
};

}  // namespace weft::client
