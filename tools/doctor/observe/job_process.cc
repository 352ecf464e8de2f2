#include "tools/doctor/observe/job_process.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cstdio>

#include "tools/cli/output.h"

namespace weft::doctor {
namespace {

// If the line closes first, the doctor has failed, and the job is not run.
[[noreturn]] void become_job(std::vector<std::string>& command, int line, bool output_to_stderr) {
  std::vector<char*> argv(command.size() + 1);
  std::ranges::transform(command, argv.begin(), [](std::string& word) { return word.data(); });
  if (output_to_stderr) ::dup2(STDERR_FILENO, STDOUT_FILENO);
  if (char word = 0; ::read(line, &word, 1) == 1) {
    ::execvp(argv[0], argv.data());
    const int error = errno;
    ::send(line, &error, sizeof error, MSG_NOSIGNAL);
  }
  ::_exit(1);
}

}  // namespace

Result<Signals> Signals::hold() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGCHLD}) {
    // What came ignored, as under nohup, stays so.
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN) ::sigaddset(&signals, number);
  }
  Descriptor queue(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!queue || ::sigprocmask(SIG_BLOCK, &signals, nullptr) != 0) {
    return fail_errno("cannot wait for signals");
  }
  return Signals(std::move(queue));
}

std::optional<Signals::Caught> Signals::wait(Duration most, int also) const {
  std::array watched{pollfd{.fd = queue_.get(), .events = POLLIN, .revents = 0},
                     pollfd{.fd = also, .events = POLLIN, .revents = 0}};
  const timespec limit{.tv_sec = most / 1s, .tv_nsec = (most % 1s) / 1ns};
  signalfd_siginfo caught{};
  if (::ppoll(watched.data(), watched.size(), &limit, nullptr) < 1 ||
      ::read(queue_.get(), &caught, sizeof caught) != sizeof caught ||
      caught.ssi_signo == SIGCHLD) {
    return std::nullopt;
  }
  return Caught{.number = static_cast<int>(caught.ssi_signo),
                .from_terminal = caught.ssi_code == SI_KERNEL && caught.ssi_signo != SIGHUP};
}

Result<JobProcess> JobProcess::prepare(std::vector<std::string> command, bool output_to_stderr) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return fail_errno("cannot start the job");
  }
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  std::signal(SIGCHLD, SIG_DFL);  // Or the job would vanish before we saw how it ended.
  const pid_t pid = ::fork();
  if (pid < 0) return fail_errno("cannot start the job");
  if (pid == 0) {
    ours = Descriptor();
    become_job(command, theirs.get(), output_to_stderr);
  }
  return JobProcess(command.front(), pid, std::move(ours));
}

// A job that a signal has ended meanwhile is no failure: its ending tells.
Status JobProcess::start() {
  const Descriptor line = std::move(line_);
  int error = 0;
  if (::send(line.get(), "", 1, MSG_NOSIGNAL) != 1 ||
      ::read(line.get(), &error, sizeof error) != sizeof error) {
    return {};
  }
  errno = error;
  return fail_errno("cannot run " + cli::printable(program_));
}

std::optional<int> JobProcess::ending() const {
  int status = 0;
  return ::waitpid(pid_, &status, WNOHANG) == pid_ ? std::optional(status) : std::nullopt;
}

int exit_status_of(int ending) {
  return WIFSIGNALED(ending) ? 128 + WTERMSIG(ending) : WEXITSTATUS(ending);
}

// A shell ends a loop at Ctrl-C only if its command has died of the signal.
void end_like(int ending) {
  std::fflush(stdout);
  if (WIFSIGNALED(ending)) {
    const rlimit no_core{};
    ::setrlimit(RLIMIT_CORE, &no_core);
    std::signal(WTERMSIG(ending), SIG_DFL);
    sigset_t fatal;
    ::sigemptyset(&fatal);
    ::sigaddset(&fatal, WTERMSIG(ending));
    ::sigprocmask(SIG_UNBLOCK, &fatal, nullptr);
    ::raise(WTERMSIG(ending));
  }
  ::_exit(exit_status_of(ending));
}

}  // namespace weft::doctor
