#include "common/runtime/blocking_pool.h"

#include <sys/eventfd.h>

#include "common/runtime/sync.h"

namespace weft {

struct BlockingPool::Job {
  std::function<Status()> call;
  Status status;
  WaitQueue finished;
};

Result<std::unique_ptr<BlockingPool>> BlockingPool::create(EventLoop& loop, size_t threads) {
  Descriptor event(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!event) return fail_errno("cannot create an eventfd");
  std::unique_ptr<BlockingPool> pool(new BlockingPool(loop, std::move(event)));
  WEFT_TRY(loop.add(*pool, {pool->event_.get()}));
  try {
    while (pool->threads_.size() < threads)
      pool->threads_.emplace_back(&BlockingPool::work, pool.get());
  } catch (const std::system_error& error) {
    return fail(error.code().value(), "cannot start a thread: {}", error.what());
  }
  return pool;
}

BlockingPool::~BlockingPool() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wanted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  loop_.remove(*this);
}

Task<Status> BlockingPool::run(std::function<Status()> call) {
  const auto job = std::make_shared<Job>();
  job->call = std::move(call);
  {
    const std::scoped_lock lock(mutex_);
    queued_.push_back(job);
  }
  wanted_.notify_one();
  co_await job->finished.wait();
  co_return std::move(job->status);
}

bool BlockingPool::poll() {
  if (!any_finished_.load(std::memory_order_acquire)) return false;
  const std::scoped_lock lock(mutex_);
  eventfd_t count = 0;
  ::eventfd_read(event_.get(), &count);
  any_finished_ = false;
  for (const auto& job : std::exchange(finished_, {})) job->finished.wake_all();
  return true;
}

void BlockingPool::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    wanted_.wait(lock, [this] { return stopping_ || !queued_.empty(); });
    if (stopping_) return;
    std::shared_ptr<Job> job = std::move(queued_.front());
    queued_.pop_front();

    lock.unlock();
    job->status = job->call();
    lock.lock();

    finished_.push_back(std::move(job));
    if (!any_finished_.exchange(true)) ::eventfd_write(event_.get(), 1);
  }
}

}  // namespace weft
