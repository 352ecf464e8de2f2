#include "client/api/worker.h"

#include <pthread.h>
#include <sys/eventfd.h>

#include <csignal>

namespace weft::api {
namespace {

// A thread starts with its maker's mask.
class SignalsBlocked : Pinned {
 public:
  SignalsBlocked() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

Result<std::unique_ptr<Worker>> Worker::start(const char* name) {
  std::unique_ptr<Worker> worker(new Worker());
  std::promise<Status> opening;
  std::future<Status> opened = opening.get_future();
  const SignalsBlocked blocked;
  worker->thread_ = std::thread([self = worker.get(), name, promise = std::move(opening)] mutable {
    ::pthread_setname_np(::pthread_self(), name);
    const Status status = self->open_loop();
    promise.set_value(status);
    if (status) self->serve();
    self->loop_.reset();
  });
  WEFT_TRY(opened.get());
  return worker;
}

Status Worker::open_loop() {
  bell_ = Descriptor(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!bell_) return fail_errno("cannot create an eventfd");
  WEFT_ASSIGN(loop_, EventLoop::create());
  return loop_->add(*this, {bell_.get()});
}

void Worker::post(Call call) {
  {
    const std::scoped_lock lock(mutex_);
    if (stopped_) return;
    calls_.push_back(std::move(call));
  }
  if (!rung_.exchange(true)) ::eventfd_write(bell_.get(), 1);
}

void Worker::stop(Call last) {
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(stopped_, true)) return;
    calls_.emplace_back([this, &last] {
      loop_->reactor().destroy_tasks();
      last();
    });
  }
  if (!rung_.exchange(true)) ::eventfd_write(bell_.get(), 1);
  if (thread_.joinable()) thread_.join();
}

// The flag is set before the bell is rung, so it stays set until the ring has been heard.
bool Worker::poll() {
  eventfd_t rings = 0;
  if (!rung_ || called_.empty() || ::eventfd_read(bell_.get(), &rings) != 0) return false;
  rung_ = false;
  called_.wake_all();
  return true;
}

Task<> Worker::await_calls() { co_await called_.wait(); }

void Worker::serve() {
  std::vector<Call> calls;
  for (bool last = false; !last; calls.clear()) {
    loop_->run(await_calls());
    {
      const std::scoped_lock lock(mutex_);
      calls.swap(calls_);
      last = stopped_;
    }
    for (Call& call : calls) std::exchange(call, nullptr)();
  }
}

}  // namespace weft::api
