#pragma once

#include <atomic>
#include <vector>

#include "common/runtime/descriptor.h"
#include "tools/bench/data_file.h"
#include "tools/replay/stage.h"
#include "tools/replay/step.h"

namespace weft::replay {

struct Outcome {
  int error = 0;
  uint64_t bytes = 0;
  Duration taken{};  // In system calls.
};

// Makes the system calls of steps. Any threads may call it at once, with steps that `Order` lets
// overlap.
class Performer {
 public:
  // With `direct`, every file is opened as if the trace had asked for O_DIRECT.
  Performer(const Stage& stage, int slots, bool direct)
      : stage_(stage), slots_(slots), direct_(direct) {}

  Outcome perform(const Step& step, bench::Transfer& transfer);

  // Makes transfers of many pieces end early.
  void stop() { stopped_ = true; }

 private:
  // These give what the system call does: -1 with errno for a failure.
  int64_t call(const Step& step, char* buffer);
  int open(const Step& step);
  [[nodiscard]] int set_attributes(const Step& step) const;
  int64_t use_xattr(const Step& step, char* buffer) const;

  Outcome move_bytes(const Step& step, char* buffer) const;
  [[nodiscard]] int fd_of(const Step& step) const;

  const Stage& stage_;
  std::vector<Descriptor> slots_;
  bool direct_;
  std::atomic<bool> stopped_ = false;
};

}  // namespace weft::replay
