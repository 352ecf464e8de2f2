#include "client/api/queue.h"

namespace weft::api {

Status Queue::admit(size_t requests) {
  const std::scoped_lock lock(mutex_);
  if (closed_) return fail(EBADF, "the queue has been destroyed");
  if (const size_t room = depth_ - running_ - done_.size(); requests > room) {
    return fail(EAGAIN, "the queue has room for {} requests, and not for {}", room, requests);
  }
  running_ += requests;
  return {};
}

bool Queue::complete(Completion completion) {
  const std::scoped_lock lock(mutex_);
  done_.push_back(std::move(completion));
  if (--running_ > 0 && done_.size() < wanted_) return false;
  wanted_ = SIZE_MAX;
  return true;
}

std::vector<Completion> Queue::take(size_t least, size_t most, std::optional<Duration> timeout) {
  std::unique_lock lock(mutex_);
  const auto enough = [&] {
    if (done_.size() >= least || running_ == 0) return true;
    wanted_ = std::min(wanted_, least);
    return false;
  };
  if (timeout) {
    changed_.wait_for(lock, *timeout, enough);
  } else {
    changed_.wait(lock, enough);
  }
  const auto end = done_.begin() + static_cast<ptrdiff_t>(std::min(most, done_.size()));
  std::vector<Completion> taken(std::move_iterator(done_.begin()), std::move_iterator{end});
  done_.erase(done_.begin(), end);
  return taken;
}

void Queue::close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  changed_.wait(lock, [this] { return running_ == 0; });
}

}  // namespace weft::api
