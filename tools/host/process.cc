#include "tools/host/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "common/runtime/units.h"
#include "tools/cli/output.h"

namespace weft {
namespace {

// Stopping syncs what was written, which a busy drive can take a while over.
constexpr Duration stop_patience = 30s;
constexpr Duration kill_patience = 10s;
constexpr size_t max_output_size = 8 * kib;

// posix_spawn's two argument objects.
struct SpawnPlan : Pinned {
  explicit SpawnPlan(const Process::Start& how) {
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, how.output, STDOUT_FILENO);
    ::posix_spawn_file_actions_adddup2(&actions, how.output, STDERR_FILENO);
    int first_closed = Process::extra_descriptor;
    if (how.extra >= 0) ::posix_spawn_file_actions_adddup2(&actions, how.extra, first_closed++);
    ::posix_spawn_file_actions_addclosefrom_np(&actions, first_closed);
    ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    ::posix_spawn_file_actions_addchdir_np(&actions, "/");

    sigset_t signals;
    ::posix_spawnattr_init(&attributes);
    ::sigemptyset(&signals);
    ::posix_spawnattr_setsigmask(&attributes, &signals);
    ::sigfillset(&signals);
    ::posix_spawnattr_setsigdefault(&attributes, &signals);
    ::posix_spawnattr_setflags(&attributes,
                               POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  }

  ~SpawnPlan() {
    ::posix_spawn_file_actions_destroy(&actions);
    ::posix_spawnattr_destroy(&attributes);
  }

  posix_spawn_file_actions_t actions{};
  posix_spawnattr_t attributes{};
};

}  // namespace

Result<Process> Process::start(const Start& how) {
  std::vector<std::string> words = how.command;
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });

  // If it came ignored from our own parent, children would vanish before we saw how they ended.
  std::signal(SIGCHLD, SIG_DFL);
  const SpawnPlan plan(how);
  pid_t pid = 0;
  errno = ::posix_spawnp(&pid, argv[0], &plan.actions, &plan.attributes, argv.data(), environ);
  if (errno != 0) return fail_errno("cannot run " + how.command.front());

  Result<Process> process = find(pid);
  if (!process) ::kill(pid, SIGKILL);
  return process;
}

Result<Process> Process::find(pid_t pid) {
  Descriptor handle(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
  if (!handle) return fail_errno(fmt::format("cannot watch process {}", pid));
  return Process(pid, std::move(handle));
}

bool Process::ends_within(Duration patience) const {
  pollfd watched{.fd = handle_.get(), .events = POLLIN, .revents = 0};
  return ::poll(&watched, 1, static_cast<int>(std::max(patience, 0ns) / 1ms)) == 1;
}

Status Process::signal(int number) const {
  if (::syscall(SYS_pidfd_send_signal, handle_.get(), number, nullptr, 0) == 0) return {};
  if (errno == ESRCH) return {};
  return fail_errno(fmt::format("cannot stop process {}", pid_));
}

Status Process::reap() const {
  int status = 0;
  if (::waitpid(pid_, &status, 0) < 0) return fail_errno("cannot wait for a process");
  if (WIFSIGNALED(status)) return fail(EIO, "it died: {}", ::strsignal(WTERMSIG(status)));
  if (WEXITSTATUS(status) != 0) return fail(EIO, "it exited with status {}", WEXITSTATUS(status));
  return {};
}

Status stop_all(const std::vector<Process>& processes) {
  for (const Process& process : processes) {
    WEFT_TRY(process.signal(SIGTERM));
    WEFT_TRY(process.signal(SIGCONT));
  }
  const Instant deadline = std::chrono::steady_clock::now() + stop_patience;
  for (const Process& process : processes) {
    if (process.ends_within(deadline - std::chrono::steady_clock::now())) continue;
    cli::warn(fmt::format("process {} has not stopped in {:g} s; killing it", process.pid(),
                          in_seconds(stop_patience)));
    WEFT_TRY(process.signal(SIGKILL));
    if (!process.ends_within(kill_patience)) {
      return fail(EBUSY, "process {} does not die; its drive may be hung", process.pid());
    }
  }
  return {};
}

Status run_program(std::vector<std::string> command) {
  WEFT_ASSIGN(Pipe pipe, Pipe::create());
  WEFT_ASSIGN(const Process process,
              Process::start({.command = std::move(command), .output = pipe.writer.get()}));
  pipe.writer = Descriptor();
  const std::string output = read_to_end(pipe.reader);
  pipe.reader = Descriptor();
  Status status = process.reap();
  if (status || output.empty()) return status;
  return fail(EIO, "{}", output.substr(0, output.find('\n')));
}

Result<Pipe> Pipe::create() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return fail_errno("cannot make a pipe");
  return Pipe{.reader = Descriptor(ends[0]), .writer = Descriptor(ends[1])};
}

std::string read_to_end(const Descriptor& pipe) {
  std::string text(max_output_size, '\0');
  size_t size = 0;
  for (ssize_t count = 1; count > 0 && size < text.size(); size += std::max<ssize_t>(count, 0)) {
    count = ::read(pipe.get(), &text[size], text.size() - size);
  }
  return text.substr(0, size);
}

}  // namespace weft
