#include <fcntl.h>

#include <filesystem>

#include "common/cluster/sharing.h"
#include "common/config/quantity.h"
#include "common/posix/read.h"
#include "tools/cli/output.h"
#include "tools/commands/commands.h"
#include "tools/doctor/observe/node_check.h"
#include "tools/doctor/observe/watch.h"
#include "tools/doctor/observe/watcher.h"
#include "tools/doctor/report.h"
#include "tools/host/files.h"
#include "tools/paths/control.h"

namespace weft::commands {
namespace {

using namespace weft::doctor;

constexpr Duration default_duration = 10s;
constexpr Duration patience = 60s;
constexpr size_t max_saved_size = mib;

struct Wish {
  std::optional<std::string> place;  // On a mount, or a cluster's folder or config.
  std::vector<std::string> command;
  std::optional<pid_t> pid;
  std::optional<JobId> job;
  Duration duration = default_duration;
  std::optional<std::string> save;
  std::optional<SavedRun> before;
  bool json = false;

  [[nodiscard]] int jobs() const { return int{!command.empty()} + int{!!pid} + int{!!job}; }
};

Result<SavedRun> load_run(const std::string& path) {
  const std::string shown = cli::printable(path);
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return fail_errno("cannot read " + shown);
  WEFT_ASSIGN(const std::string text, read_up_to(file, max_saved_size, "cannot read " + shown));
  Result<SavedRun> run = parse_saved_run(text);
  if (!run) return fail(EINVAL, "{}: {}", shown, run.error().message());
  return run;
}

// Now, and not after hours of watching.
Result<std::string> check_saving(const std::string& name) {
  WEFT_ASSIGN(std::string path, resolve_path(name));
  std::error_code error;
  if (exists(std::filesystem::path(path), error) &&
      !is_regular_file(std::filesystem::path(path), error)) {
    return fail(EINVAL, "cannot save to {}: it is not a regular file", cli::printable(name));
  }
  if (::access(parent_of(path).c_str(), W_OK) != 0) {
    return fail_errno("cannot save to " + cli::printable(name));
  }
  return path;
}

Result<Wish> wish_from(const cli::Arguments& arguments) {
  Wish wish{.place = arguments.value("--cluster"), .json = arguments.has("--json")};
  const auto dashes = std::ranges::find(arguments.operands, "--");
  if (dashes - arguments.operands.begin() > 1) {
    return fail(cli::bad_usage, R"(doctor takes one PATH, and a job's command follows "--")");
  }
  if (dashes != arguments.operands.begin()) wish.place = arguments.operands.front();
  if (wish.place == "") return fail(cli::bad_usage, "a path is empty");
  if (dashes != arguments.operands.end()) {
    wish.command.assign(dashes + 1, arguments.operands.end());
    if (wish.command.empty()) return fail(cli::bad_usage, R"(a command must follow "--")");
  }
  WEFT_ASSIGN(wish.pid, arguments.integer("--pid", 1, INT32_MAX));
  if (const auto text = arguments.value("--job")) {
    WEFT_ASSIGN(wish.job, cli::for_flag("--job", parse_job(*text)));
  }
  if (wish.jobs() > 1) return fail(cli::bad_usage, "give only one of --pid, --job and a command");
  if (const auto text = arguments.value("--duration")) {
    if (!wish.pid && !wish.job) return fail(cli::bad_usage, "--duration goes with --pid or --job");
    WEFT_ASSIGN(wish.duration, cli::for_flag("--duration", parse_duration(*text)));
    if (wish.duration < 100ms) return fail(cli::bad_usage, "--duration: it is at least 100ms");
  }
  if (wish.jobs() == 0 && (arguments.has("--save") || arguments.has("--compare"))) {
    return fail(cli::bad_usage, "--save and --compare need --pid, --job or a command");
  }
  if (const auto path = arguments.value("--compare")) {
    WEFT_ASSIGN(wish.before, load_run(*path));
  }
  if (const auto path = arguments.value("--save")) {
    WEFT_ASSIGN(wish.save, check_saving(*path));
  }
  if (const char* variable = std::getenv("WEFT_CLUSTER"); !wish.place && variable && *variable) {
    wish.place = variable;
  }
  return wish;
}

Status check_this_node(const Wish& wish) {
  give_up_after(patience);
  WEFT_ASSIGN(const std::vector<MountEntry> mounts, find_mounts(wish.place));
  const std::vector<Check> checks = check_node(mounts, wish.place);
  if (wish.json) {
    cli::print_json(as_json(checks));
  } else {
    print_as_text(checks);
  }
  if (has_failed(checks)) return fail(cli::already_reported);
  return {};
}

Result<std::vector<MountEntry>> mounts_to_watch(const Wish& wish) {
  WEFT_ASSIGN(std::vector<MountEntry> mounts, find_mounts(wish.place));
  if (!mounts.empty()) return mounts;
  if (!wish.place) return fail(ENOENT, "this node has no Weft mount");
  return fail(ENOENT, "this node has no mount of the cluster of {}", cli::printable(*wish.place));
}

Status report_on(const Wish& wish, Watch& watch, std::optional<int> exit_status = std::nullopt) {
  Report report{.evidence = watch.finish(), .before = wish.before, .exit_status = exit_status};
  report.diagnosis =
      diagnose(report.evidence, wish.before.transform([](const auto& run) { return run.figures; }));
  if (wish.json) {
    cli::print_json(as_json(report));
  } else {
    print_as_text(report);
  }
  return wish.save ? replace_file(*wish.save, as_json(report).text() + "\n") : Status();
}

// A job is not lost for want of a trace, of which a mount allows only a few at once.
Status watch_from_start(const Wish& wish, pid_t job, const WatcherLine& line) {
  WEFT_ASSIGN(const std::vector<MountEntry> mounts, mounts_to_watch(wish));
  WEFT_ASSIGN(Members members, Members::of_process(job));
  const auto watch = Watch::begin(std::move(members), mounts);
  line.let_job_start();
  if (!watch) return fail(EIO, "the job runs unwatched: {}", watch.error().message());
  std::optional<int> ending;
  while (!ending) ending = line.ending_within((*watch)->step());
  return report_on(wish, **watch, exit_status_of(*ending));
}

Status run_job(const Wish& wish) {
  WEFT_ASSIGN(JobProcess job, JobProcess::prepare(wish.command, wish.json));
  return run_watched(
      job, [&](const WatcherLine& line) { return watch_from_start(wish, job.pid(), line); });
}

// Others' threads are in neither this user's trace nor their /proc, and would seem never to wait.
Status check_watchable(const std::vector<pid_t>& processes, const std::string& job) {
  if (processes.empty()) return fail(ESRCH, "{} has no process on this node", job);
  const auto is_ours = [](pid_t process) {
    return lineage_of(process).value_or(Lineage()).uid == ::geteuid();
  };
  if (::geteuid() == 0 || std::ranges::any_of(processes, is_ours)) return {};
  return fail(EPERM, "{} is another user's, and only they or root can watch it", job);
}

Status watch_job(const Wish& wish) {
  WEFT_ASSIGN(const Signals signals, Signals::hold());
  WEFT_ASSIGN(Members members, wish.pid ? Members::of_process(*wish.pid)
                                        : Result<Members>(Members::of_job(*wish.job)));
  WEFT_TRY(check_watchable(members.scan(),
                           wish.pid ? fmt::format("process {}", *wish.pid) : name_of(*wish.job)));
  std::optional<Process> process;
  if (wish.pid) {
    WEFT_ASSIGN(process, Process::find(*wish.pid));
  }
  give_up_after(wish.duration + patience);
  WEFT_ASSIGN(const std::vector<MountEntry> mounts, mounts_to_watch(wish));
  WEFT_ASSIGN(const auto watch, Watch::begin(std::move(members), mounts));
  const Instant end = std::chrono::steady_clock::now() + wish.duration;
  const auto has_ended = [&] { return process ? process->ends_within(0ns) : watch->is_deserted(); };
  while (!signals.wait(watch->step()) && std::chrono::steady_clock::now() < end && !has_ended()) {
  }
  return report_on(wish, *watch);
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Wish wish, wish_from(arguments));
  if (wish.jobs() == 0) return check_this_node(wish);
  return wish.command.empty() ? watch_job(wish) : run_job(wish);
}

}  // namespace

cli::Command doctor() {
  return {
      .name = "doctor",
      .operands = "[PATH] [-- COMMAND...]",
      .summary = "Say whether storage holds a job up, why, and what mends it",
      .details =
          "It runs COMMAND and exits as that does, or watches a job that runs on this node. With\n"
          "no job, it checks the node. It looks at all of the node's Weft mounts, or at those of\n"
          "the cluster of PATH. With --json, what COMMAND prints goes to standard error.",
      .flags = {{"--pid", "PID", "Watch this process, and all that descend from it"},
                {"--job", "JOB", "Watch this job: slurm:ID, or user:NAME or user:UID"},
                {"--duration", "TIME", "How long to watch at most (default: 10s)"},
                {"--save", "FILE", "Keep the report, as JSON"},
                {"--compare", "FILE", "Compare with a report that was kept"},
                cluster_flag,
                cli::json_flag},
      .examples = {"weft doctor -- python train.py", "weft doctor --job slurm:4211 --duration 1min",
                   "weft doctor --pid 31337 --compare last-week.json", "weft doctor"},
      .run = run};
}

}  // namespace weft::commands
