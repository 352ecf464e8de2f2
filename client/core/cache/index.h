#pragma once

#include <array>
#include <optional>
#include <set>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "common/disk/disk.h"
#include "common/layout/geometry.h"

namespace weft::client {

// Where a cache's entries lie. The drive is cut into segments, which are filled from their start
// and emptied whole. docs/cache.md has the format. Nothing here is trusted for an entry's bytes:
// those are checked against its sum at every read.
class CacheIndex {
 public:
  static constexpr uint64_t segment_size = Disk::zone_size;
  static constexpr uint64_t summary_size = 128 * kib;
  static constexpr uint64_t memory_per_entry = 96;

  struct Entry {
    uint64_t key = 0;
    uint64_t sum = 0;
    uint32_t start = 0;  // In its segment.
    uint32_t size = 0;   // 0 once it is dropped.

    bool operator==(const Entry&) const = default;
  };

  struct Place {
    uint32_t segment = 0;
    uint64_t generation = 0;  // How often that had been emptied.
    Entry entry;

    [[nodiscard]] uint64_t offset() const { return (segment * segment_size) + entry.start; }
    bool operator==(const Place&) const = default;
  };

  // Summaries that were made with another salt count as empty.
  CacheIndex(uint64_t space_bytes, uint64_t max_entries, uint64_t salt);

  [[nodiscard]] std::optional<Place> find(uint64_t key) const;

  // Sets room aside. Only with `grow` does it begin another segment than the one last emptied.
  std::optional<Place> allocate(uint32_t size, bool grow);
  void leave_segment();

  // Both do nothing if the segment has been emptied since, and dropping then says false.
  void add(const Place& place);
  bool drop(const Place& place);

  void empty(uint32_t segment);

  // The segments whose summaries have changed since the last call.
  std::set<uint32_t> take_changed() { return std::exchange(changed_, {}); }
  void note_changed(uint32_t segment) { changed_.insert(segment); }
  [[nodiscard]] AlignedBytes summary_of(uint32_t segment) const;

  // How many bytes of a summary there are to load, by its first block. 0 if it is none of ours.
  [[nodiscard]] uint64_t summary_length(std::string_view first_block) const;

  // Before the first allocation. Gives the bytes that its entries take.
  uint64_t load(uint32_t segment, std::string_view summary);

  [[nodiscard]] uint32_t segments() const { return segments_.size(); }
  [[nodiscard]] uint64_t size_of(uint32_t segment) const;
  [[nodiscard]] uint64_t entries() const { return entries_; }
  [[nodiscard]] uint64_t used_bytes() const { return used_bytes_; }

 private:
  struct Segment {
    std::vector<Entry> entries;
    uint64_t generation = 0;
    uint32_t end = summary_size;
    uint32_t allocations = 0;
  };
  struct Slot {
    uint32_t segment = 0;
    uint32_t entry = 0;
  };
  using Slots = std::unordered_map<uint64_t, Slot>;

  [[nodiscard]] bool fits(uint32_t segment, uint64_t size) const;
  bool insert(uint32_t segment, const Entry& entry);
  void erase(Entry& entry);

  uint64_t space_bytes_;
  uint64_t max_entries_;
  uint64_t salt_;
  std::vector<Segment> segments_;
  std::array<Slots, 256> slots_;  // By a key's top byte, so that no rehash stalls the mount.
  std::optional<uint32_t> current_;
  std::set<uint32_t> spare_;  // Others that may have room.
  std::set<uint32_t> changed_;
  uint64_t entries_ = 0;
  uint64_t used_bytes_ = 0;
};

}  // namespace weft::client
