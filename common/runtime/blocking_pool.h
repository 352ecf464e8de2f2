#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "common/runtime/event_loop.h"

namespace weft {

// A few threads for calls that block, such as log syncs and kernel invalidations. Its queue holds
// one job for each coroutine that waits on it.
class BlockingPool final : Poller {
 public:
  static Result<std::unique_ptr<BlockingPool>> create(EventLoop& loop, size_t threads);

  // Waits for the calls that have begun, and drops the others.
  ~BlockingPool() override;

  // Makes the call on a pool thread. The call must own whatever it uses that dies before the pool.
  Task<Status> run(std::function<Status()> call);

 private:
  struct Job;

  BlockingPool(EventLoop& loop, Descriptor event) : loop_(loop), event_(std::move(event)) {}

  bool poll() override;
  void work();

  EventLoop& loop_;
  Descriptor event_;
  std::atomic<bool> any_finished_ = false;
  std::mutex mutex_;  // Guards the next four.
  std::condition_variable wanted_;
  std::deque<std::shared_ptr<Job>> queued_;
  std::vector<std::shared_ptr<Job>> finished_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace weft
