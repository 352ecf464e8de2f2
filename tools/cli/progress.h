#pragma once

#include <chrono>
#include <string_view>

#include "common/runtime/pinned.h"

namespace weft::cli {

// How far a command has come, on standard error. A terminal gets one line that changes, and is
// erased at the end. Anything else gets a line at each `log_interval`, if that is not zero.
class ProgressLine : Pinned {
 public:
  explicit ProgressLine(std::chrono::nanoseconds log_interval = {});
  ~ProgressLine() { erase(); }

  // May be called at any rate. The line must be too short to wrap.
  void show(std::string_view line);

  // Makes way for other output.
  void erase();

 private:
  bool on_terminal_;
  bool shown_ = false;
  std::chrono::nanoseconds interval_;
  std::chrono::steady_clock::time_point next_;
};

}  // namespace weft::cli
