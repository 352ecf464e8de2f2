#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

namespace weft::client {

// Which segment of a full cache gives way to a miss, if any.
//
// In epochs over a dataset that does not fit, what is cached will be read again before what has
// just been missed, so the best is to keep it. The least recently used segment therefore goes only
// on one of two signs that its reader has left:
//  - Since it was last used, a long streak of reads has been of entries that were never seen.
//  - Since it was last used, the missed entry has come round a third time. Between two readings of
//    one entry, epochs in any order read another at most twice.
class CachePolicy {
 public:
  struct Access {
    uint64_t key = 0;
    uint64_t entry_bytes = 0;
    uint64_t bytes = 0;
    bool from_start = true;  // An entry that is read in parts counts as seen at the first.
  };

  explicit CachePolicy(uint64_t capacity_bytes);

  void note_fill(uint32_t segment, uint64_t bytes);
  void note_hit(uint32_t segment, const Access& access);
  void note_miss(const Access& access);
  void note_emptied(uint32_t segment);

  // For a miss that has been noted.
  [[nodiscard]] std::optional<uint32_t> victim_for(const Access& access) const;

  // Warming says what will be read, so it displaces whatever was not used since it began.
  [[nodiscard]] uint64_t clock() const { return clock_; }
  [[nodiscard]] std::optional<uint32_t> unused_since(uint64_t time) const;
  void keep(uint32_t segment);
  bool mark_seen(uint64_t key);  // Says whether it is new.

  // What has been seen, in whole blocks, to keep for the next mount. Any bytes are valid.
  [[nodiscard]] std::span<char> memory();

 private:
  struct Segment {
    uint64_t used_at = 0;
    uint64_t bytes = 0;
    uint64_t read_bytes = 0;  // Since then.
  };

  // How much of an entry has been missed since a time.
  struct Tally {
    uint64_t key = 0;
    uint64_t since = 0;
    uint64_t bytes = 0;
  };

  void note_sighting(uint64_t bytes, bool is_new);

  uint64_t clock_ = 0;
  std::vector<Segment> segments_;
  std::set<std::pair<uint64_t, uint32_t>> by_use_;
  std::vector<uint16_t> seen_;  // Both are indexed by key, and forget by collision.
  std::vector<Tally> tallies_;
  uint64_t long_streak_bytes_;
  uint64_t streak_bytes_ = 0;
  uint64_t streak_start_ = 0;
};

}  // namespace weft::client
