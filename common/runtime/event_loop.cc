#include "common/runtime/event_loop.h"

#include <sys/epoll.h>

#include <algorithm>

namespace weft {

Result<std::unique_ptr<EventLoop>> EventLoop::create() {
  Descriptor epoll(::epoll_create1(EPOLL_CLOEXEC));
  if (!epoll) return fail_errno("cannot create an epoll set");
  return std::unique_ptr<EventLoop>(new EventLoop(std::move(epoll)));
}

Status EventLoop::add(Poller& poller, const std::vector<int>& descriptors) {
  sources_.push_back({.poller = &poller, .descriptors = descriptors});
  for (const int fd : descriptors) {
    epoll_event event{.events = EPOLLIN, .data = {}};
    if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
      const Failure failure = fail_errno("cannot watch a descriptor");
      remove(poller);
      return failure;
    }
  }
  return {};
}

void EventLoop::remove(Poller& poller) {
  const auto source = std::ranges::find(sources_, &poller, &Source::poller);
  if (source == sources_.end()) return;
  for (const int fd : source->descriptors) ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  sources_.erase(source);
}

void EventLoop::turn(const bool& done) {
  bool worked = false;
  // By index, because a coroutine that a poller starts may add another poller.
  for (size_t i = 0; i < sources_.size(); ++i) {  // NOLINT(modernize-loop-convert)
    worked |= sources_[i].poller->poll();
  }
  worked |= reactor_.run_ready();
  for (const Source& source : sources_) source.poller->flush();
  if (!worked && !done && !reactor_.has_ready()) sleep();
}

void EventLoop::sleep() {
  Duration limit = 1min;
  if (const auto timer = reactor_.next_timer()) limit = std::min(limit, *timer - clock_.now());
  for (const Source& source : sources_) limit = std::min(limit, source.poller->may_sleep());
  if (limit <= 0ns) return;

  epoll_event event{};
  const auto limit_ms = std::chrono::ceil<std::chrono::milliseconds>(limit).count();
  ::epoll_wait(epoll_.get(), &event, 1, static_cast<int>(limit_ms));
}

}  // namespace weft
