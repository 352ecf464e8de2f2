#include "server/store/range_set.h"

#include "common/runtime/result.h"

namespace weft {
namespace {

Range range_of(const std::pair<const uint64_t, uint64_t>& item) {
  return {.start = item.first, .length = item.second};
}

}  // namespace

Range RangeSet::add(Range range) {
  WEFT_ASSERT(range.length > 0);
  const auto next = by_start_.lower_bound(range.start);
  const Range before = next == by_start_.begin() ? Range() : range_of(*std::prev(next));
  const Range after = next == by_start_.end() ? Range() : range_of(*next);
  WEFT_ASSERT(before.end() <= range.start && (after.length == 0 || after.start >= range.end()));

  if (after.length > 0 && after.start == range.end()) {
    erase(after);
    range.length += after.length;
  }
  if (before.length > 0 && before.end() == range.start) {
    erase(before);
    range = {.start = before.start, .length = before.length + range.length};
  }
  insert(range);
  return range;
}

Range RangeSet::remove(Range range) {
  const auto next = by_start_.upper_bound(range.start);
  WEFT_ASSERT(range.length > 0 && next != by_start_.begin());
  const Range whole = range_of(*std::prev(next));
  WEFT_ASSERT(range.end() <= whole.end());

  erase(whole);
  insert({.start = whole.start, .length = range.start - whole.start});
  insert({.start = range.end(), .length = whole.end() - range.end()});
  return whole;
}

std::optional<Range> RangeSet::best_fit(uint64_t length) const {
  const auto found = by_length_.lower_bound({length, 0});
  if (found == by_length_.end()) return std::nullopt;
  return Range{.start = found->second, .length = found->first};
}

bool RangeSet::contains(Range range) const {
  const auto next = by_start_.upper_bound(range.start);
  return next != by_start_.begin() && range.end() <= range_of(*std::prev(next)).end();
}

bool RangeSet::overlaps(Range range) const {
  const auto next = by_start_.lower_bound(range.end());
  return next != by_start_.begin() && range_of(*std::prev(next)).end() > range.start;
}

bool RangeSet::touches(Range range) const {
  const auto next = by_start_.lower_bound(range.start);
  return (next != by_start_.end() && next->first == range.end()) ||
         (next != by_start_.begin() && range_of(*std::prev(next)).end() == range.start);
}

Range RangeSet::longest() const {
  if (by_length_.empty()) return {};
  return {.start = by_length_.rbegin()->second, .length = by_length_.rbegin()->first};
}

void RangeSet::insert(Range range) {
  if (range.length == 0) return;
  by_start_.emplace(range.start, range.length);
  by_length_.emplace(range.length, range.start);
  total_ += range.length;
}

void RangeSet::erase(Range range) {
  by_start_.erase(range.start);
  by_length_.erase({range.length, range.start});
  total_ -= range.length;
}

}  // namespace weft
