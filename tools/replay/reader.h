#pragma once

#include <functional>
#include <istream>

#include "common/runtime/result.h"
#include "common/runtime/units.h"
#include "tools/replay/step.h"

namespace weft::replay {

// Room for two of the longest paths, with every byte escaped.
inline constexpr size_t longest_line = 128 * kib;

// Passes on each operation of a trace, and gives the count of records that it says were dropped.
// It stops at the first failure, its own or that of `take`, and names the line.
Result<uint64_t> read_trace(std::istream& input, const std::function<Status(Step)>& take);

// "ok", or a name such as "ENOENT".
std::string result_name(int error);

}  // namespace weft::replay
