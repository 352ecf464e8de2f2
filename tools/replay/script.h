#pragma once

#include <cstdio>
#include <istream>
#include <memory>

#include "common/runtime/result.h"
#include "tools/replay/planner.h"

namespace weft::replay {

// A trace, checked and planned. Its steps lie in a temporary file without a name, so that memory
// does not grow with them, the trace may come from a pipe, and playing parses no JSON.
class Script {
 public:
  static Result<Script> compile(std::istream& trace, int slots);

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] int slots() const { return slots_; }
  [[nodiscard]] uint64_t dropped() const { return dropped_; }

  // Gives each step once, in order, and then nothing.
  Result<std::optional<Step>> next();

 private:
  Script() = default;

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  uint64_t steps_left_ = 0;
  Plan plan_;
  int slots_ = 0;
  uint64_t dropped_ = 0;
};

}  // namespace weft::replay
