#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace weft {

// In blocks. No range of a disk reaches it.
inline constexpr uint64_t address_limit = uint64_t{1} << 50;

struct Range {
  uint64_t start = 0;
  uint64_t length = 0;

  [[nodiscard]] uint64_t end() const { return start + length; }
  [[nodiscard]] bool is_possible() const {
    return length > 0 && start < address_limit && length < address_limit - start;
  }
  bool operator==(const Range&) const = default;
};

// Disjoint ranges, joined wherever they touch.
class RangeSet {
 public:
  // None of the range may be in the set. Gives the range that it is now part of.
  Range add(Range range);

  // All of the range must be in the set. Gives the range that it was part of.
  Range remove(Range range);

  // The shortest range of at least that length; of several, the first.
  [[nodiscard]] std::optional<Range> best_fit(uint64_t length) const;

  [[nodiscard]] bool contains(Range range) const;
  [[nodiscard]] bool overlaps(Range range) const;

  // Whether a range that is outside the set borders on it.
  [[nodiscard]] bool touches(Range range) const;

  // Empty when the set is.
  [[nodiscard]] Range longest() const;

  [[nodiscard]] uint64_t total() const { return total_; }
  [[nodiscard]] const std::map<uint64_t, uint64_t>& lengths_by_start() const { return by_start_; }

 private:
  void insert(Range range);
  void erase(Range range);

  std::map<uint64_t, uint64_t> by_start_;
  std::set<std::pair<uint64_t, uint64_t>> by_length_;
  uint64_t total_ = 0;
};

}  // namespace weft
