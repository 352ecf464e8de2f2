#pragma once

#include <string>

#include <fmt/format.h>

#include "common/config/quantity.h"
#include "tools/cli/output.h"

// How findings and reports write their figures and paths.
namespace weft::doctor {

inline std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }

inline std::string per_second(double bytes) {
  return format_rounded_size(static_cast<uint64_t>(bytes)) + "/s";
}

inline std::string in_milliseconds(Duration time) {
  return fmt::format("{:.{}f} ms", 1000 * in_seconds(time), time < 10ms ? 2 : 0);
}

// One word for a shell, which is also safe to show on a terminal.
inline std::string typed(std::string_view word) {
  const std::string escaped = cli::printable(word);
  if (escaped == word) return cli::shell_word(word);
  std::string result = "$'";
  for (const char c : escaped) result += c == '\'' ? R"(\')" : std::string(1, c);
  return result + "'";
}

}  // namespace weft::doctor
