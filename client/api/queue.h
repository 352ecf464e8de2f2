#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "common/runtime/clock.h"
#include "common/runtime/result.h"

namespace weft::api {

struct Completion {
  uint64_t tag = 0;
  Result<uint64_t> bytes;
};

// Where requests end. It is thread-safe.
class Queue : Pinned {
 public:
  explicit Queue(size_t depth) : depth_(depth) {}

  [[nodiscard]] size_t depth() const { return depth_; }

  // Each request that is admitted must be completed.
  Status admit(size_t requests);

  // True if a waiter now has enough. The caller then owes a wake(), and may complete more first.
  [[nodiscard]] bool complete(Completion completion);
  void wake() { changed_.notify_all(); }

  std::vector<Completion> take(size_t least, size_t most, std::optional<Duration> timeout);

  // Admits no more, and waits for the requests that are running.
  void close();

 private:
  const size_t depth_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Completion> done_;
  size_t running_ = 0;
  size_t wanted_ = SIZE_MAX;  // The least that anyone waits for.
  bool closed_ = false;
};

}  // namespace weft::api
