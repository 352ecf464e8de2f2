#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/config/settings.h"
#include "common/runtime/event_loop.h"
#include "common/runtime/sync.h"
#include "tools/cli/command.h"
#include "tools/host/process.h"

// Both sides of a long-running weft process: starting one in the background, and being one. The
// child writes its error, or that it is ready, to a pipe and closes it.
namespace weft {

inline constexpr cli::Flag log_flag{"--log", "FILE", "Log to this file, which is kept small"};
inline constexpr cli::Flag ready_flag{"--ready-fd", "N", ""};

struct Child {
  // Runs this program again with these words, and with the two flags above.
  static Result<Child> start(std::string name, std::vector<std::string> words, std::string log);

  std::string name;
  std::string log;
  Process process;
  Descriptor readiness;  // Closed once the child is ready.
};

// Returns when all are ready, or at the first failure.
Status await_ready(std::span<Child> children, Duration patience);

// After a failed start.
void stop_children(std::vector<Child> children);

// The child's side. Until stopped() has been called, and at a second signal, SIGTERM or SIGINT ends
// the process on the spot, which every store survives as it does a crash.
class Daemon final : Poller {
 public:
  // Call it before any thread starts, since threads inherit which signals are blocked.
  static Status run(const cli::Arguments& arguments, const std::function<Status(Daemon&)>& body);

  ~Daemon() override;

  [[nodiscard]] EventLoop& loop() const { return *loop_; }

  // Call it as soon as the config is read.
  void log_as(std::string service, std::string cluster, const Settings& settings);

  // Tells the parent that the process is ready.
  void serving();

  // Ends when the process is asked to stop, or `done` says so after a wake().
  Task<> stopped(std::function<bool()> done = [] { return false; });
  void wake() { waiters_.wake_all(); }

 private:
  explicit Daemon(Descriptor readiness) : readiness_(std::move(readiness)) {}

  Status set_up(const cli::Arguments& arguments);
  void tell_parent(std::string_view message);
  Task<> await_stop(std::function<bool()> done);
  void tend_log(Instant time);
  bool poll() override;

  Descriptor readiness_;
  Descriptor signals_;
  Instant next_look_;
  std::optional<std::string> log_file_;
  Instant next_log_check_;
  bool logs_json_ = false;
  bool stops_cleanly_ = false;
  bool stopping_ = false;
  WaitQueue waiters_;
  std::unique_ptr<EventLoop> loop_;
};

}  // namespace weft
