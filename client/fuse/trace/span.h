#pragma once

#include <string>

#include <fuse_lowlevel.h>

#include "client/fuse/trace/format.h"
#include "client/fuse/trace/waits.h"
#include "common/runtime/link.h"

namespace weft::fuse {

// What a trace gathers about one operation, from the kernel's request to the reply. Until then it
// is in the tracer's list. Spans are used again, so that their strings seldom allocate.
class Span : public Link {
 public:
  // These take the arguments of a fuse_reply_* function.
  void before_reply(auto... arguments) {
    note(arguments...);
    stop_clock();
  }
  void after_reply();

  control::TraceEntry entry;
  uint32_t opcode = 0;
  std::string path;
  std::string to;
  uint64_t serial = 0;  // The cause of its calls.
  uint32_t luck = 0;    // For sampling.
  Instant began;
  Instant ended;
  Waits waits;

 private:
  void note(auto... /*nothing of interest*/) {}
  void note(int error) { entry.error = error; }
  void note(size_t written);
  void note(const iovec* parts, int count);
  void note(const struct stat* status, double timeout);
  void note(const fuse_file_info* info) { entry.handle = info->fh; }
  void note(const fuse_entry_param* found);
  void note(const fuse_entry_param* found, const fuse_file_info* info);
  void stop_clock();

  std::optional<Duration> copy_began_;  // By the thread's CPU clock.
};

}  // namespace weft::fuse
