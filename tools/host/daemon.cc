#include "tools/host/daemon.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "common/runtime/log.h"
#include "common/runtime/units.h"
#include "tools/cli/output.h"
#include "tools/host/files.h"
#include "tools/host/systemd.h"

namespace weft {
namespace {

constexpr std::string_view ready_message = "ready";
constexpr off_t max_log_size = 8 * mib;
constexpr Duration log_check_interval = 10s;

// A busy loop turns too often to afford a system call for signals each time.
constexpr Duration signal_interval = 10ms;

Result<Descriptor> open_log(const std::string& path) {
  Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644));
  if (!file) return fail_errno("cannot open the log " + path);
  return file;
}

// Keeps the log and one predecessor. Reopening also follows a rotation by anyone else.
Status log_to(const std::string& path) {
  struct stat found{};
  if (::stat(path.c_str(), &found) == 0 && S_ISREG(found.st_mode) && found.st_size > max_log_size) {
    ::rename(path.c_str(), (path + ".1").c_str());
  }
  WEFT_ASSIGN(const Descriptor file, open_log(path));
  ::dup2(file.get(), STDOUT_FILENO);
  ::dup2(file.get(), STDERR_FILENO);
  return {};
}

// A server has a socket for each peer, and RDMA pins its buffers.
void raise_limits() {
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_MEMLOCK}) {
    rlimit limit{};
    if (::getrlimit(resource, &limit) != 0) continue;
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(resource, &limit);
  }
}

Status hear_from(Child& child) {
  const std::string message = read_to_end(std::exchange(child.readiness, Descriptor()));
  if (message == ready_message) return {};
  if (!message.empty()) return fail(EIO, "{} cannot start: {}", child.name, message);
  const Status end = child.process.reap();
  return fail(EIO, "{} cannot start: {}; see {}", child.name,
              end ? "it was stopped" : end.error().cause, child.log);
}

}  // namespace

Result<Child> Child::start(std::string name, std::vector<std::string> words, std::string log) {
  std::error_code error;
  const std::string program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return fail(error.value(), "cannot find the weft program: {}", error.message());
  words.insert(words.begin(), program);
  words.insert(words.end(),
               {"--log", log, "--ready-fd", std::to_string(Process::extra_descriptor)});

  WEFT_ASSIGN(const Descriptor output, open_log(log));
  WEFT_ASSIGN(Pipe pipe, Pipe::create());
  WEFT_ASSIGN(
      Process process,
      Process::start({.command = words, .output = output.get(), .extra = pipe.writer.get()}));
  return Child{.name = std::move(name),
               .log = std::move(log),
               .process = std::move(process),
               .readiness = std::move(pipe.reader)};
}

Status await_ready(std::span<Child> children, Duration patience) {
  const Instant deadline = std::chrono::steady_clock::now() + patience;
  while (true) {
    const auto late = std::ranges::find_if(
        children, [](const Child& child) { return static_cast<bool>(child.readiness); });
    if (late == children.end()) return {};

    std::vector<pollfd> pipes;
    for (const Child& child : children) {
      pipes.push_back({.fd = child.readiness.get(), .events = POLLIN, .revents = 0});
    }
    const Duration left = std::max(deadline - std::chrono::steady_clock::now(), 0ns);
    if (::poll(pipes.data(), pipes.size(), static_cast<int>(left / 1ms)) == 0) {
      return fail(ETIMEDOUT, "{} is not ready after {:g} s; see {}", late->name,
                  in_seconds(patience), late->log);
    }
    for (size_t i = 0; i < pipes.size(); ++i) {
      if (pipes[i].revents != 0) WEFT_TRY(hear_from(children[i]));
    }
  }
}

void stop_children(std::vector<Child> children) {
  std::vector<Process> processes;
  processes.reserve(children.size());
  for (Child& child : children) processes.push_back(std::move(child.process));
  if (const Status stopped = stop_all(processes); !stopped) cli::warn(stopped.error().message());
}

Status Daemon::run(const cli::Arguments& arguments, const std::function<Status(Daemon&)>& body) {
  WEFT_ASSIGN(const auto readiness, arguments.integer("--ready-fd", STDERR_FILENO + 1, INT32_MAX));
  Daemon daemon{Descriptor(static_cast<int>(readiness.value_or(-1)))};
  Status status = daemon.set_up(arguments);
  if (status) status = body(daemon);
  log::report_suppressed();
  if (status) return status;
  daemon.tell_parent(status.error().message());
  if (!daemon.logs_json_) return status;
  // A collector would choke on a command's plain complaint.
  log::error("{}", status.error().message());
  return fail(cli::already_reported);
}

void Daemon::log_as(std::string service, std::string cluster, const Settings& settings) {
  log::set_service(std::move(service), std::move(cluster));
  log::set_format(settings.log_format);
  log::set_level(settings.log_level);
  logs_json_ = settings.log_format == log::Format::json;
}

Status Daemon::set_up(const cli::Arguments& arguments) {
  if (readiness_) ::fcntl(readiness_.get(), F_SETFD, FD_CLOEXEC);
  std::signal(SIGPIPE, SIG_IGN);
  raise_limits();

  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, SIGTERM);
  ::sigaddset(&signals, SIGINT);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  signals_ = Descriptor(::signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!signals_) return fail_errno("cannot watch for signals");

  WEFT_ASSIGN(loop_, EventLoop::create());
  WEFT_TRY(loop_->add(*this, {signals_.get()}));
  log_file_ = arguments.value("--log");
  return log_file_ ? log_to(*log_file_) : Status();
}

Daemon::~Daemon() {
  if (loop_) loop_->remove(*this);
}

void Daemon::serving() {
  tell_parent(ready_message);
  systemd::notify("READY=1");
}

Task<> Daemon::stopped(std::function<bool()> done) {
  stops_cleanly_ = true;
  return await_stop(std::move(done));
}

Task<> Daemon::await_stop(std::function<bool()> done) {
  while (!stopping_ && !done()) co_await waiters_.wait();
}

void Daemon::tell_parent(std::string_view message) {
  const Descriptor pipe = std::exchange(readiness_, Descriptor());
  // The parent may have gone, and then nobody needs to know.
  if (pipe) std::ignore = ::write(pipe.get(), message.data(), message.size());
}

// No task does this, since a metadata server that is deposed destroys them all and goes on.
void Daemon::tend_log(Instant time) {
  if (time < next_log_check_) return;
  next_log_check_ = time + log_check_interval;
  log::report_suppressed();
  if (log_file_) std::ignore = log_to(*log_file_);  // The old descriptor serves on.
}

bool Daemon::poll() {
  const Instant time = now();
  if (time < next_look_) return false;
  next_look_ = time + signal_interval;
  tend_log(time);

  signalfd_siginfo signal{};
  if (::read(signals_.get(), &signal, sizeof signal) <= 0) return false;
  if (!stops_cleanly_ || std::exchange(stopping_, true)) {
    log::warning("stopping at once");
    std::_Exit(1);
  }
  log::info("stopping");
  waiters_.wake_all();
  return true;
}

}  // namespace weft
