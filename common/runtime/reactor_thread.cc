#include "common/runtime/reactor_thread.h"

#include <pthread.h>

#include <future>

namespace weft {
namespace {

constexpr size_t max_name_size = 15;

}  // namespace

Result<std::unique_ptr<ReactorThread>> ReactorThread::start(EventLoop& owner,
                                                            const std::string& name) {
  std::unique_ptr<ReactorThread> reactor(new ReactorThread(owner));
  WEFT_TRY(reactor->outbox_.attach(owner));

  std::promise<Status> opening;
  std::future<Status> opened = opening.get_future();
  reactor->thread_ = std::thread([self = reactor.get(), promise = std::move(opening)] mutable {
    const Status status = self->open_loop();
    promise.set_value(status);
    if (status) self->serve();
    self->loop_.reset();
  });
  ::pthread_setname_np(reactor->thread_.native_handle(), name.substr(0, max_name_size).c_str());
  WEFT_TRY(opened.get());
  return reactor;
}

ReactorThread::~ReactorThread() {
  if (thread_.joinable()) {
    post([this] { stop_.wake_all(); });
    thread_.join();
  }
  outbox_.detach(owner_);
}

Status ReactorThread::open_loop() {
  WEFT_ASSIGN(loop_, EventLoop::create());
  return inbox_.attach(*loop_);
}

void ReactorThread::serve() {
  loop_->run(stopped());
  loop_->reactor().destroy_tasks();
  while (!kept_.empty()) kept_.pop_back();
  inbox_.detach(*loop_);
}

Task<> ReactorThread::stopped() { co_await stop_.wait(); }

}  // namespace weft
