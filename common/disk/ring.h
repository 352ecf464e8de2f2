#pragma once

#include <cstdint>
#include <memory>

#include "common/disk/ring_tables.h"
#include "common/runtime/event_loop.h"
#include "common/runtime/sync.h"

namespace weft {

// A reactor's io_uring, shared by its disks. Destroy the reactor's tasks before it.
class Ring final : Poller {
 public:
  enum class Call : uint8_t { read, write, sync_data, reserve, punch };

  struct Request {
    Call call = Call::read;
    int fd = -1;
    uint64_t offset = 0;
    uint64_t length = 0;
    const char* memory = nullptr;
  };

  // Fails, saying what to do, where io_uring is forbidden.
  static Result<std::unique_ptr<Ring>> create(EventLoop& loop);
  ~Ring() override;

  // Gives what the system call would, or a negated errno. Destroying the task blocks the thread
  // until the kernel has let go of the memory.
  Task<int> run(Request request);

  RingTables& tables() { return tables_; }

  // Leaves all but reads to the kernel's workers. On a frozen filesystem, submitting one would
  // block this thread.
  void hand_off_changes() { hands_off_changes_ = true; }

 private:
  class Operation;

  Ring(EventLoop& loop, std::unique_ptr<io_uring> ring);

  bool poll() override;
  void flush() override;
  Duration may_sleep() override;

  EventLoop& loop_;
  std::unique_ptr<io_uring> ring_;
  RingTables tables_{*ring_};
  Semaphore slots_;
  bool hands_off_changes_ = false;
};

}  // namespace weft
