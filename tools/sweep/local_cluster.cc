#include "tools/sweep/local_cluster.h"

#include <sys/stat.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "common/config/quantity.h"
#include "tools/bench/page.h"
#include "tools/cli/output.h"
#include "tools/cluster/folder.h"
#include "tools/cluster/mounting.h"
#include "tools/host/files.h"
#include "tools/host/mount_table.h"
#include "tools/paths/within.h"

namespace weft::sweep {
namespace {

namespace fs = std::filesystem;

constexpr Duration kill_patience = 30s;

// This file says that a sweep made the directory. In a cluster's it holds a random number, which
// that cluster's processes inherit in this variable. Nothing without them is removed or killed.
constexpr const char* mark_name = ".made-by-sweep";
constexpr const char* mark_variable = "WEFT_SWEEP_CLUSTER";

bool is_marked(const fs::path& dir) {
  std::error_code error;
  return !fs::is_symlink(dir, error) && fs::exists(dir / mark_name, error);
}

// With the path, so that a copy of the directory has no claim on the original's processes.
std::string mark_of(const std::string& dir) {
  std::string number;
  std::ifstream(fs::path(dir) / mark_name) >> number;
  return fmt::format("{}:{}", number, dir);
}

// The services' locks would not show one that is still starting, nor a mount.
bool has_variable(const fs::path& process, const std::string& wanted) {
  std::ifstream file(process / "environ");
  for (std::string entry; std::getline(file, entry, '\0');) {
    if (entry == wanted) return true;
  }
  return false;
}

Result<std::vector<Process>> processes_of(const std::string& dir) {
  const std::string variable = fmt::format("{}={}", mark_variable, mark_of(dir));
  std::vector<Process> found;
  std::error_code error;
  for (fs::directory_iterator at("/proc", error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    const auto pid = parse_integer(at->path().filename().string(), 1, INT32_MAX);
    if (!pid || !has_variable(at->path(), variable)) continue;
    Result<Process> process = Process::find(static_cast<pid_t>(*pid));
    // Looking again shows that the pid was not reused before we took the handle.
    if (process && has_variable(at->path(), variable)) found.push_back(*std::move(process));
  }
  if (error) return fail(error.value(), "cannot list /proc: {}", error.message());
  return found;
}

// Nobody wants the data, so nothing need stop cleanly. It takes several rounds only if `weft up`
// was still starting services.
Status kill_processes(const std::string& dir) {
  while (true) {
    WEFT_ASSIGN(const std::vector<Process> processes, processes_of(dir));
    if (processes.empty()) return {};
    for (const Process& process : processes) WEFT_TRY(process.signal(SIGKILL));
    const Instant deadline = std::chrono::steady_clock::now() + kill_patience;
    for (const Process& process : processes) {
      while (!process.ends_within(1s)) {
        if (std::chrono::steady_clock::now() < deadline) continue;
        return fail(EBUSY, "process {} of {} does not die", process.pid(), dir);
      }
    }
  }
}

// Ours are dead by now. Any other stays, and the removal must never go through it.
Status clear_mounts(const std::string& dir) {
  WEFT_ASSIGN(const std::vector<MountEntry> mounts, weft_mounts());
  for (const MountEntry& mount : mounts) {
    if (lies_within(mount.path, dir)) WEFT_TRY(clear_dead_mounts(mount.path, ""));
  }
  WEFT_ASSIGN(const std::vector<MountEntry> left, all_mounts());
  for (const MountEntry& mount : left) {
    if (!lies_within(mount.path, dir)) continue;
    return fail(EBUSY, "cannot remove {}: something is mounted at {}", dir, mount.path);
  }
  return {};
}

// The mark goes last, so that the next sweep can finish the job.
Status remove_marked(const std::string& dir) {
  WEFT_TRY(clear_mounts(dir));
  std::error_code error;
  for (fs::directory_iterator at(dir, error); !error && at != fs::directory_iterator();) {
    if (at->path().filename() != mark_name) fs::remove_all(at->path(), error);
    if (!error) at.increment(error);
  }
  if (!error) fs::remove_all(dir, error);
  if (error) return fail(error.value(), "cannot remove {}: {}", dir, error.message());
  return {};
}

Status keep_logs(const std::string& from, const std::string& to) {
  std::error_code error;
  if (!fs::exists(from, error)) return {};
  if (is_marked(to)) WEFT_TRY(remove_marked(to));
  if (fs::exists(fs::symlink_status(to, error))) return fail(EEXIST, "no sweep made {}", to);
  WEFT_TRY(replace_file(fs::path(from) / mark_name, ""));
  return rename_durably(from, to);
}

}  // namespace

Result<std::string> start_cluster(const std::string& dir, const sim::Trial& trial) {
  if (::mkdir(dir.c_str(), 0777) != 0) {
    if (errno == EEXIST) return fail(EEXIST, "no sweep made {}, which is in the way", dir);
    return fail_errno("cannot create " + dir);
  }
  WEFT_TRY(replace_file(fs::path(dir) / mark_name, new_cluster_id()));
  if (::setenv(mark_variable, mark_of(dir).c_str(), 1) != 0) return fail_errno(mark_variable);
  WEFT_TRY(run_program({"/proc/self/exe", "up", dir, "--quiet", "--provider", "tcp", "--servers",
                        std::to_string(trial.servers), "--shards", std::to_string(trial.shards),
                        "--copies", std::to_string(trial.copies)}));
  return fs::path(dir) / mount_name;
}

Result<std::vector<std::string>> add_mounts(const std::string& dir, std::string_view name,
                                            size_t count) {
  WEFT_ASSIGN(const Config config, load_cluster(dir));
  std::vector<std::string> paths(count);
  for (size_t i = 0; i < count; ++i) {
    paths[i] = fmt::format("{}/{}{}", dir, name, i);
    WEFT_TRY(start_mount(config, paths[i]));
  }
  return paths;
}

Status remove_cluster(const std::string& dir, const std::string& logs) {
  if (!is_marked(dir)) return {};
  WEFT_TRY(kill_processes(dir));
  const Status kept = logs.empty() ? Status() : keep_logs(fs::path(dir) / logs_name, logs);
  if (!kept) cli::warn("the trial's logs are dropped: " + bench::legible(kept.error().message()));
  return remove_marked(dir);
}

}  // namespace weft::sweep
