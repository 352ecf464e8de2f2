#include "client/core/processes.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <sstream>

#include "common/posix/read.h"
#include "common/runtime/descriptor.h"

namespace weft::client {
namespace {

// Positions in /proc/PID/stat, counted from the state.
constexpr size_t state_field = 0;
constexpr size_t flags_field = 6;
constexpr size_t pending_signals_field = 28;

constexpr uint64_t killed_by_signal = 0x400;  // The kernel's PF_SIGNALED.

// Empty if the process cannot be seen.
std::vector<std::string> status_fields(pid_t pid) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), line, '\0');
  const size_t name_end = line.rfind(')');
  if (name_end == std::string::npos) return {};
  std::istringstream rest(line.substr(name_end + 1));
  std::vector<std::string> fields(std::istream_iterator<std::string>(rest), {});
  if (fields.size() <= pending_signals_field) fields.clear();
  return fields;
}

uint64_t number(const std::string& field) { return std::strtoull(field.c_str(), nullptr, 10); }

// Empty if it cannot be read. No environment that Slurm makes is longer.
std::string start_of(pid_t thread, std::string_view file) {
  constexpr size_t most = mib;
  const Descriptor in(
      ::open(fmt::format("/proc/{}/{}", thread, file).c_str(), O_RDONLY | O_CLOEXEC));
  return in ? read_up_to(in, most, file).value_or("") : "";
}

// Takes the text up to the separator, and that, off the front.
std::string_view take_until(char separator, std::string_view& text) {
  const std::string_view first = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(first.size() + 1, text.size()));
  return first;
}

std::optional<JobId> job_after(std::string_view prefix, std::string_view text) {
  if (!text.starts_with(prefix)) return std::nullopt;
  uint32_t id = 0;
  const char* end = std::to_address(text.end());
  const auto parsed = std::from_chars(std::to_address(text.begin()) + prefix.size(), end, id);
  if (parsed.ec != std::errc() || parsed.ptr != end) return std::nullopt;
  return slurm_job(id);
}

bool is_running(uint32_t pid) {
  if (::kill(static_cast<pid_t>(pid), 0) != 0) return errno != ESRCH;
  // A killed mount stays a zombie for as long as its parent is slow to reap it.
  const auto fields = status_fields(static_cast<pid_t>(pid));
  return fields.empty() ||
         (fields[state_field] != "Z" && (number(fields[flags_field]) & killed_by_signal) == 0);
}

}  // namespace

// Pids can be compared within one boot and one pid namespace.
Process this_process(std::string mount_point) {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat pids{};
  const bool known = !boot.empty() && ::stat("/proc/self/ns/pid", &pids) == 0;
  utsname system{};
  ::uname(&system);
  return {.host = known ? fmt::format("{}/{}", boot, pids.st_ino) : std::to_string(random_u64()),
          .pid = static_cast<uint32_t>(::getpid()),
          .is_running = is_running,
          .host_name = system.nodename,
          .mount_point = std::move(mount_point)};
}

bool is_being_killed(pid_t thread) {
  // The kernel turns any fatal signal into a pending SIGKILL, and that into the flag.
  const auto fields = status_fields(thread);
  return !fields.empty() && ((number(fields[pending_signals_field]) >> (SIGKILL - 1) & 1) != 0 ||
                             (number(fields[flags_field]) & killed_by_signal) != 0);
}

bool is_plain_user(pid_t thread, uint32_t uid) {
  const std::string status = start_of(thread, "status");
  // The last of the four user ids is the one for files.
  return status.contains(fmt::format("\t{}\nGid:", uid)) &&
         status.contains("\nCapEff:\t0000000000000000\n");
}

std::optional<bool> is_making_a_name(pid_t thread) {
  constexpr auto calls = std::to_array<uint64_t>({
#ifdef SYS_mkdir
      SYS_mkdir, SYS_mknod, SYS_link, SYS_symlink,
#endif
      SYS_mkdirat, SYS_mknodat, SYS_linkat, SYS_symlinkat, SYS_bind});
  const std::string call = start_of(thread, "syscall");
  if (call.starts_with("running")) return std::nullopt;
  return std::ranges::find(calls, number(call)) != calls.end();
}

// Such as /slurm/uid_1000/job_42/step_0, or /system.slice/slurmstepd.scope/job_42/step_0.
std::optional<JobId> job_in_cgroups(std::string_view text) {
  while (!text.empty()) {
    std::string_view path = take_until('\n', text);
    path.remove_prefix(std::min(path.find("slurm"), path.size()));
    while (!path.empty()) {
      if (const auto job = job_after("job_", take_until('/', path))) return job;
    }
  }
  return std::nullopt;
}

std::optional<JobId> job_in_environment(std::string_view text) {
  while (!text.empty()) {
    if (const auto job = job_after("SLURM_JOB_ID=", take_until('\0', text))) return job;
  }
  return std::nullopt;
}

// The cgroup comes first, since a process cannot choose it.
JobId job_of(pid_t thread, uint32_t uid) {
  if (const auto job = job_in_cgroups(start_of(thread, "cgroup"))) return *job;
  return job_in_environment(start_of(thread, "environ")).value_or(user_job(uid));
}

JobId this_job() { return job_of(::getpid(), ::geteuid()); }

}  // namespace weft::client
