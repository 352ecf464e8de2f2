#pragma once

#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "common/runtime/event_loop.h"
#include "common/runtime/sync.h"

namespace weft::api {

// A reactor on a thread that blocks every signal, and takes work from the program's own threads.
class Worker final : Poller {
 public:
  using Call = std::move_only_function<void()>;

  static Result<std::unique_ptr<Worker>> start(const char* name);
  ~Worker() override {
    stop([] {});
  }

  // The call is made between turns of the loop, so it may destroy tasks. After stop() it is
  // dropped.
  void post(Call call);

  // Calls `work` on the thread, and blocks for the result of the task that it gives.
  template <class Work>
  auto run(Work work) {
    using T = decltype(work().await_resume());
    Answer<T> answer(new std::promise<T>());
    auto future = answer->get_future();
    post([&work, given = std::move(answer)] mutable { spawn(give(work(), std::move(given))); });
    return future.get();
  }

  // Destroys the tasks, makes a last call on the thread, and waits for it to end.
  void stop(Call last);

  // For the thread itself.
  [[nodiscard]] EventLoop& loop() const { return *loop_; }

 private:
  struct Abandon {
    void operator()(auto* promise) const {
      promise->set_value(fail(ESHUTDOWN, "the process is exiting"));
      delete promise;
    }
  };

  template <class T>
  using Answer = std::unique_ptr<std::promise<T>, Abandon>;

  template <class T>
  static Task<> give(Task<T> task, Answer<T> answer) {
    T result = co_await task;
    std::unique_ptr<std::promise<T>>(answer.release())->set_value(std::move(result));
  }

  Worker() = default;

  Status open_loop();
  void serve();
  Task<> await_calls();
  bool poll() override;

  std::thread thread_;
  Descriptor bell_;
  std::atomic<bool> rung_ = false;
  std::mutex mutex_;  // Guards the next two.
  std::vector<Call> calls_;
  bool stopped_ = false;

  // The thread's alone.
  std::unique_ptr<EventLoop> loop_;
  WaitQueue called_;
};

}  // namespace weft::api
