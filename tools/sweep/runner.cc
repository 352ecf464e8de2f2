#include "tools/sweep/runner.h"

#include <sys/prctl.h>

#include <csignal>
#include <cstring>
#include <functional>

#include "common/config/quantity.h"
#include "tools/bench/data_file.h"
#include "tools/bench/page.h"
#include "tools/cli/output.h"
#include "tools/cli/progress.h"
#include "tools/host/process.h"
#include "tools/host/signals.h"
#include "tools/sweep/local_cluster.h"
#include "tools/sweep/local_trial.h"

namespace weft::sweep {
namespace {

using sim::Outcome;

constexpr Duration look_interval = 100ms;
constexpr Duration log_interval = 10s;
constexpr Duration kill_patience = 10s;

// Less than a pipe holds, so that the child can end before anyone reads.
constexpr size_t max_cause_size = 2 * kib;

// The message is the outcome as it lies in memory, and then the cause if it failed.
[[noreturn]] void serve_parent(pid_t parent, const Descriptor& pipe,
                               const std::function<Result<Outcome>()>& work) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) std::_Exit(1);
  const Result<Outcome> result = work();
  const Outcome outcome = result.value_or(Outcome());
  std::string message(reinterpret_cast<const char*>(&outcome), sizeof outcome);
  if (!result) message += result.error().message().substr(0, max_cause_size);
  std::_Exit(::write(pipe.get(), message.data(), message.size()) == std::ssize(message) ? 0 : 1);
}

Result<Outcome> outcome_in(const std::string& message) {
  Outcome outcome;
  if (message.size() < sizeof outcome) return fail(EIO, "it ended without a result");
  if (message.size() > sizeof outcome) return fail(EIO, "{}", message.substr(sizeof outcome));
  std::memcpy(&outcome, message.data(), sizeof outcome);
  if (!is_sound(outcome)) return fail(ERANGE, "it took {} s, which gives no rate", outcome.seconds);
  return outcome;
}

// In a process of its own, so that it can be stopped at any time, and a crash costs one trial.
// While that lasts, `go_on` is called often.
Result<Outcome> run_apart(const std::function<Result<Outcome>()>& work,
                          const std::function<Status()>& go_on) {
  WEFT_ASSIGN(Pipe pipe, Pipe::create());
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t parent = ::getpid();
  const pid_t pid = ::fork();
  if (pid < 0) return fail_errno("cannot start a process");
  if (pid == 0) serve_parent(parent, pipe.writer, work);
  pipe.writer = Descriptor();

  const Result<Process> child = Process::find(pid);
  Status status = child ? Status() : fail(child.error());
  while (status && !child->ends_within(look_interval)) status = go_on();
  if (!status) {
    ::kill(pid, SIGKILL);
    if (child && child->ends_within(kill_patience)) std::ignore = child->reap();
    return fail(status.error());
  }
  WEFT_TRY(child->reap());
  return outcome_in(read_to_end(pipe.reader));
}

class Runner {
 public:
  Runner(Results& results, const std::string& dir, bool quiet)
      : results_(results),
        cluster_(dir + "/cluster"),
        logs_(dir + "/logs"),
        quiet_(quiet),
        recalled_(results.succeeded()) {}

  Status run(const Journal& journal) {
    WEFT_TRY(remove_cluster(cluster_));  // That of a sweep that was killed.
    for (Run& run : results_.runs) {
      if (run.succeeded()) continue;
      WEFT_TRY(check_signals());
      Result<Outcome> outcome = attempt(results_.point_of(run));
      if (Status going = check_signals(); !outcome && !going) {
        WEFT_TRY(remove_cluster(cluster_));  // An interrupted trial has not failed.
        return going;
      }
      const Status removed = remove_cluster(cluster_, outcome ? "" : logs_);
      run.outcome = std::move(outcome);
      WEFT_TRY(journal.record(results_, run));
      if (run.failed()) complain(run);
      WEFT_TRY(removed);
      ++done_;
    }
    return {};
  }

 private:
  Result<Outcome> attempt(const Point& point) {
    const Grid& grid = results_.grid;
    const Instant deadline = bench::now() + grid.timeout;
    const auto work = [&] {
      return grid.simulated ? sim::simulate(point.trial, point.model)
                            : run_locally(point.trial, cluster_);
    };
    show_progress();
    return run_apart(work, [&]() -> Status {
      show_progress();
      if (bench::now() < deadline) return check_signals();
      return fail(ETIMEDOUT, "it has not ended within the timeout of {}",
                  format_duration(grid.timeout));
    });
  }

  void show_progress() {
    if (quiet_) return;
    const size_t total = results_.runs.size();
    std::string line =
        fmt::format("{} trial {} of {}", results_.grid.mode(), recalled_ + done_ + 1, total);
    if (done_ > 0) {
      const double left = in_seconds(bench::now() - start_) / done_ * (total - recalled_ - done_);
      line += left < 100 ? fmt::format(", about {:.0f} s left", left)
                         : fmt::format(", about {:.0f} min left", left / 60);
    }
    progress_.show(line);
  }

  void complain(const Run& run) {
    progress_.erase();
    cli::warn(fmt::format("{}, repeat {}, failed: {}",
                          results_.grid.describe(results_.grid.points[run.point]), run.repeat,
                          bench::legible(run.outcome->error().message())));
  }

  Results& results_;
  std::string cluster_;
  std::string logs_;
  bool quiet_;
  size_t recalled_;
  size_t done_ = 0;
  Instant start_ = bench::now();
  cli::ProgressLine progress_{log_interval};
};

}  // namespace

Status run_missing(Results& results, const Journal& journal, const std::string& dir, bool quiet) {
  return Runner(results, dir, quiet).run(journal);
}

}  // namespace weft::sweep
