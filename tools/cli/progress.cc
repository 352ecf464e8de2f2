#include "tools/cli/progress.h"

#include <unistd.h>

#include <cstdio>
#include <string>
#include <utility>

namespace weft::cli {
namespace {

constexpr std::chrono::milliseconds terminal_interval{100};
constexpr const char* erase_line = "\r\033[K";

}  // namespace

ProgressLine::ProgressLine(std::chrono::nanoseconds log_interval)
    : on_terminal_(::isatty(STDERR_FILENO) != 0),
      interval_(on_terminal_ ? terminal_interval : log_interval) {
  if (!on_terminal_) next_ = std::chrono::steady_clock::now() + interval_;
}

void ProgressLine::show(std::string_view line) {
  const auto moment = std::chrono::steady_clock::now();
  if (interval_.count() == 0 || moment < next_) return;
  next_ = moment + interval_;
  shown_ = on_terminal_;
  const std::string text(line);
  std::fputs((on_terminal_ ? erase_line + text : text + "\n").c_str(), stderr);
}

void ProgressLine::erase() {
  if (std::exchange(shown_, false)) std::fputs(erase_line, stderr);
}

}  // namespace weft::cli
