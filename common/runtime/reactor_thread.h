#pragma once

#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "common/runtime/mailbox.h"
#include "common/runtime/sync.h"

namespace weft {

// One more reactor, on a thread of its own. Its owner, the reactor that started it, hands it work.
// The queues between the two hold one entry for each coroutine that waits, so the owner's own
// limits bound them.
class ReactorThread : Pinned {
 public:
  // "top -H" shows the first 15 bytes of the name.
  static Result<std::unique_ptr<ReactorThread>> start(EventLoop& owner, const std::string& name);

  // Destroys the thread's tasks and then what it keeps, newest first, while the owner waits.
  // Destroy the owner's tasks before it.
  ~ReactorThread();

  // For the owner. Calls `work` on the thread, which gives a task, and gives that task's value.
  // Work starts in the order of these calls, and goes on if its caller is destroyed. So `work` owns
  // what it uses, or points at what the thread keeps. The owner destroys it, unless the thread
  // ends first.
  template <class Work>
  std::invoke_result_t<Work&> run(Work work) {
    const auto job = std::make_shared<Job<Work>>(std::move(work));
    post([this, given = job] mutable { spawn(perform(std::move(given))); });
    co_await job->finished.wait();
    co_return *std::move(job->value);
  }

  // For the owner: a call on the thread that nobody waits for. Only for rare events.
  void post(Mailbox::Letter letter) { inbox_.post(std::move(letter)); }

  // For the owner: a reference that the thread may copy and drop. Whichever side drops it last,
  // the original is dropped on the owner's.
  template <class T>
  std::shared_ptr<T> lend(std::shared_ptr<T> original) {
    T* object = original.get();
    return {object,
            [this, owner = std::this_thread::get_id(), held = std::move(original)](T*) mutable {
              if (std::this_thread::get_id() != owner) outbox_.post([last = std::move(held)] {});
            }};
  }

  // These two are for work on the thread.
  [[nodiscard]] EventLoop& loop() const { return *loop_; }
  template <class T>
  T* keep(std::unique_ptr<T> object) {
    return static_cast<T*>(kept_.emplace_back(std::move(object)).get());
  }

 private:
  template <class Work>
  struct Job {
    explicit Job(Work given) : work(std::move(given)) {}

    Work work;
    std::optional<decltype(work().await_resume())> value;
    WaitQueue finished;
  };

  explicit ReactorThread(EventLoop& owner) : owner_(owner) {}

  template <class Work>
  Task<> perform(std::shared_ptr<Job<Work>> job) {
    job->value.emplace(co_await job->work());
    outbox_.post([done = std::move(job)] { done->finished.wake_all(); });
  }

  Status open_loop();
  void serve();
  Task<> stopped();

  EventLoop& owner_;
  Mailbox outbox_;
  Mailbox inbox_;
  std::thread thread_;

  // The thread's alone.
  std::unique_ptr<EventLoop> loop_;
  std::vector<std::shared_ptr<void>> kept_;
  WaitQueue stop_;
};

}  // namespace weft
