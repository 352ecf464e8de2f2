#include "tools/sim/core/timeline.h"

#include "common/layout/checksum.h"
#include "common/runtime/result.h"

namespace weft {

uint64_t SeededRandom::next() {
  uint64_t value = state_ += 0x9e3779b97f4a7c15;
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

bool SeededRandom::chance(double probability) {
  return probability > 0 && static_cast<double>(next() >> 11) * 0x1p-53 < probability;
}

Duration SeededRandom::between(Duration least, Duration most) {
  return least + Duration(below((most - least).count() + 1));
}

std::optional<Instant> Timeline::next_event() const {
  if (events_.empty()) return std::nullopt;
  return events_.begin()->first;
}

void Timeline::run_next_event() {
  const auto event = events_.extract(events_.begin());
  advance_to(event.key());
  event.mapped()();
}

void Timeline::note(std::string_view line) {
  const auto time = static_cast<uint64_t>(now_.time_since_epoch().count());
  trace_hash_ = SeededRandom(trace_hash_ ^ time).next() ^ checksum(line);
  if (keep_lines_) {
    lines_.push_back(fmt::format("{:.9f} {}", in_seconds(now_.time_since_epoch()), line));
  }
}

}  // namespace weft
