#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/runtime/clock.h"
#include "common/runtime/result.h"

// Numbers, sizes and durations as people write them. Failures are EINVAL, and quote the text.
namespace weft {

Result<int64_t> parse_integer(std::string_view text, int64_t min, int64_t max);

// Such as 4096, 4m, 4M, 4MB, "4 MiB" or 1.5G. Every suffix is a power of 1024.
Result<uint64_t> parse_size(std::string_view text);

// Such as 500ms, 20s, "1.5 min" or 2h. The unit is required.
Result<Duration> parse_duration(std::string_view text);

// Exact, in the largest unit that divides the value, so that parsing gives it back.
std::string format_size(uint64_t bytes);
std::string format_duration(Duration duration);

// To one decimal, such as "1.5 GiB".
std::string format_rounded_size(uint64_t bytes);

}  // namespace weft
