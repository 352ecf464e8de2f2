#pragma once

#include <functional>
#include <optional>

#include "tools/trace/tap.h"

namespace weft::trace {

struct Limits {
  std::optional<Duration> time;
  std::optional<uint64_t> records;
  std::function<bool()> stopped;  // Asked between batches.
};

struct Tally {
  uint64_t records = 0;
  uint64_t dropped = 0;
};

// Writes the trace to a descriptor as JSON lines, until a limit is met, a pipe's other end closes
// or the mount is unmounted. An output on the traced mount comes with its inode, and what is done
// to it is left out.
Result<Tally> record_lines(Tap& tap, int output, std::optional<uint64_t> output_inode,
                           const Limits& limits);

}  // namespace weft::trace
