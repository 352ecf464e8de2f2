#include "tools/host/signals.h"

#include <atomic>

namespace weft {
namespace {

std::atomic<bool> signalled = false;

void catch_signal(int number, int flags) {
  struct sigaction action{};
  ::sigaction(number, nullptr, &action);
  if (number == SIGHUP && action.sa_handler == SIG_IGN) return;  // Under nohup.
  action.sa_handler = [](int /*number*/) { signalled = true; };
  action.sa_flags = SA_RESTART | flags;
  ::sigaction(number, &action, nullptr);
}

}  // namespace

void catch_signals(const Interruptions& signals) {
  for (const int number : signals.caught_once) catch_signal(number, SA_RESETHAND);
  for (const int number : signals.caught_always) catch_signal(number, 0);
  std::signal(SIGPIPE, SIG_IGN);
}

Status check_signals() {
  if (signalled) return fail(EINTR, "interrupted");
  return {};
}

}  // namespace weft
