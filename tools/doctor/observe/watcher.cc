#include "tools/doctor/observe/watcher.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <array>
#include <cstdio>
#include <thread>

#include "tools/cli/command.h"
#include "tools/cli/output.h"

namespace weft::doctor {
namespace {

// Both are well above what a silent server costs.
constexpr Duration start_patience = 15s;
constexpr Duration report_patience = 30s;

constexpr std::string_view hint = "a mount may be stopped";

[[noreturn]] void become_watcher(const Watcher& watcher, pid_t parent, const WatcherLine& line) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(1);
  Status status = watcher(line);
  if (std::fflush(stdout) != 0 && status) status = fail_errno("cannot write the report");
  if (!status) {
    cli::warn(status.error().message());
    line.refuse_job();
  }
  ::_exit(0);
}

void pass_on_signal(const Signals& signals, const JobProcess& job, Duration most, int also = -1) {
  const auto caught = signals.wait(most, also);
  if (caught && !caught->from_terminal) ::kill(job.pid(), caught->number);
}

// Only a refusal keeps the job from starting.
bool may_start(const Signals& signals, const JobProcess& job, const Descriptor& line) {
  const Instant limit = std::chrono::steady_clock::now() + start_patience;
  while (std::chrono::steady_clock::now() < limit) {
    bool allowed = true;
    if (::recv(line.get(), &allowed, 1, MSG_DONTWAIT) >= 0 || errno != EAGAIN) return allowed;
    pass_on_signal(signals, job, 1s, line.get());
  }
  cli::warn(fmt::format("the job starts before its watch does; {}", hint));
  return true;
}

void await_report(const Process& watcher) {
  if (!watcher.ends_within(report_patience)) {
    cli::warn(fmt::format("no report has come in {:g} s; {}", in_seconds(report_patience), hint));
  } else if (const Status ended = watcher.reap(); !ended) {
    cli::warn("the watch failed: " + ended.error().message());
  }
}

}  // namespace

void WatcherLine::tell(bool may_start) const { ::send(line_.get(), &may_start, 1, MSG_NOSIGNAL); }

std::optional<int> WatcherLine::ending_within(Duration most) const {
  pollfd watched{.fd = line_.get(), .events = POLLIN, .revents = 0};
  const timespec limit{.tv_sec = most / 1s, .tv_nsec = (most % 1s) / 1ns};
  int ending = 0;
  if (::ppoll(&watched, 1, &limit, nullptr) != 1 ||
      ::read(line_.get(), &ending, sizeof ending) != sizeof ending) {
    return std::nullopt;
  }
  return ending;
}

Status run_watched(JobProcess& job, const Watcher& watcher) {
  WEFT_ASSIGN(const Signals signals, Signals::hold());
  std::signal(SIGPIPE, SIG_IGN);
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return fail_errno("cannot start the watch");
  }
  const Descriptor line(ends[0]);
  Descriptor theirs(ends[1]);
  const pid_t parent = ::getpid();
  const pid_t pid = ::fork();
  if (pid < 0) return fail_errno("cannot start the watch");
  if (pid == 0) become_watcher(watcher, parent, WatcherLine(std::exchange(theirs, Descriptor())));
  theirs = Descriptor();
  WEFT_ASSIGN(const Process watching, Process::find(pid));

  if (!may_start(signals, job, line)) return fail(cli::already_reported);
  WEFT_TRY(job.start());
  std::optional<int> ending;
  while (!(ending = job.ending())) pass_on_signal(signals, job, 1s);
  ::send(line.get(), &*ending, sizeof *ending, MSG_NOSIGNAL);
  await_report(watching);
  end_like(*ending);
}

void give_up_after(Duration patience) {
  std::thread([patience] {
    std::this_thread::sleep_for(patience);
    cli::warn(fmt::format("giving up after {:g} s; {}", in_seconds(patience), hint));
    ::_exit(1);
  }).detach();
}

}  // namespace weft::doctor
