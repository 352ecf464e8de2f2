#include "client/core/file/read_pattern.h"

#include <algorithm>

#include "common/layout/geometry.h"

namespace weft::client {
namespace {

// A program that only reads a header, or a record here and there, stays below these.
constexpr uint64_t least_streak = 256 * kib;
constexpr uint64_t least_steps = 4;

constexpr uint64_t window_per_streak = 4;
constexpr uint64_t max_records_ahead = 16;

}  // namespace

ReadPattern::Forecast ReadPattern::advance(uint64_t offset, uint64_t length,
                                           uint64_t largest_window) {
  // The kernel's own read-ahead can reorder neighbouring requests, and skips the pages it has.
  const uint64_t slack = streak_ >= chunk_size ? 2 * chunk_size : 0;
  const bool follows = offset + slack >= next_ && offset <= next_ + slack;
  if (follows) {
    streak_ += length;
    next_ = std::max(next_, offset + length);
  } else {
    streak_ = fetched_to = 0;
    next_ = offset + length;
    step_to(offset);
  }
  stride_.length = std::max(stride_.length, next_ - stride_.last);

  if (!follows) return {.records = foresee(largest_window)};
  if (streak_ < least_streak) return {};
  return {.window = std::min(streak_ * window_per_streak, largest_window)};
}

void ReadPattern::step_to(uint64_t offset) {
  if (offset <= stride_.last) {
    stride_ = {.first = offset, .last = offset};
    return;
  }
  if (stride_.steps > 0) {
    const uint64_t miss = std::max(offset, stride_.ahead(1)) - std::min(offset, stride_.ahead(1));
    if (miss > block_size) {
      stride_ = {.first = stride_.last};
    } else if (miss > 0) {
      stride_.slack = block_size;
    }
  }
  stride_.last = offset;
  ++stride_.steps;
  if (stride_.foreseen > 0) --stride_.foreseen;
}

// No further ahead than the reader has come, which also keeps the rounding within the slack.
std::vector<ReadPattern::Record> ReadPattern::foresee(uint64_t largest_window) {
  std::vector<Record> records;
  if (stride_.steps < least_steps || stride_.length == 0) return records;
  const uint64_t depth =
      std::min({stride_.steps, max_records_ahead, largest_window / stride_.length});
  while (stride_.foreseen < depth) {
    const uint64_t start = stride_.ahead(++stride_.foreseen);
    records.push_back({.offset = start - stride_.slack,
                       .end = start + stride_.length + stride_.slack,
                       .slack = 3 * stride_.slack});
  }
  return records;
}

}  // namespace weft::client
