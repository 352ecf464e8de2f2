#include "tools/doctor/observe/proc.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <charconv>
#include <filesystem>

#include "common/posix/read.h"

namespace weft::doctor {
namespace {

using State = Glimpse::State;

constexpr size_t max_file_size = 16 * mib;

// Positions in a thread's stat, counted from its state.
constexpr size_t user_ticks_field = 11;
constexpr size_t system_ticks_field = 12;

// Through "task", since /proc/TID has the sums of the whole process.
Result<std::string> read_of(pid_t thread, std::string_view name) {
  const std::string path = fmt::format("/proc/{0}/task/{0}/{1}", thread, name);
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return fail(errno);
  return read_up_to(file, max_file_size, path);
}

// Words are counted from 0. What is no number is 0.
uint64_t number_at(std::string_view text, size_t word) {
  const auto skip_to = [&text](size_t at) { text.remove_prefix(std::min(at, text.size())); };
  for (skip_to(text.find_first_not_of(" \t")); word > 0; --word) {
    skip_to(text.find(' '));
    skip_to(1);
  }
  uint64_t number = 0;
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

uint64_t number_after(std::string_view key, std::string_view text) {
  const size_t at = text.find(key);
  return at == std::string_view::npos ? 0 : number_at(text.substr(at + key.size()), 0);
}

bool is_in_mount(std::string_view function) {
  return function.starts_with("request_wait_answer") || function.contains("fuse_");
}

bool is_in_idle_call(pid_t thread) {
  constexpr auto calls = std::to_array<uint64_t>({
#ifdef SYS_poll
      SYS_poll, SYS_select, SYS_epoll_wait,
#endif
      SYS_futex, SYS_nanosleep, SYS_clock_nanosleep, SYS_ppoll, SYS_pselect6, SYS_epoll_pwait,
      SYS_wait4, SYS_waitid});
  return std::ranges::count(calls, number_at(read_of(thread, "syscall").value_or(""), 0)) > 0;
}

// The kernel names no function for a thread that is still on a core's queue.
State state_of(pid_t thread, char letter) {
  if (letter == 'R') return State::active;
  const std::string function = read_of(thread, "wchan").value_or("0");
  if (is_in_mount(function)) return State::in_mount;
  if (letter == 'D' || function.contains("io_cqring_wait") || function.contains("read_events") ||
      function.contains("io_getevents")) {
    return State::in_io;
  }
  return function != "0" || is_in_idle_call(thread) ? State::elsewhere : State::active;
}

std::vector<pid_t> numbers_in(const std::string& directory) {
  std::vector<pid_t> numbers;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    if (const uint64_t number = number_at(entry->path().filename().native(), 0)) {
      numbers.push_back(static_cast<pid_t>(number));
    }
  }
  return numbers;
}

}  // namespace

std::optional<Lineage> lineage_of(pid_t thread) {
  const std::string status = read_of(thread, "status").value_or("");
  const Lineage lineage{.process = static_cast<pid_t>(number_after("\nTgid:", status)),
                        .parent = static_cast<pid_t>(number_after("\nPPid:", status)),
                        .uid = static_cast<uint32_t>(number_after("\nUid:", status))};
  return lineage.process == 0 ? std::nullopt : std::optional(lineage);
}

std::optional<Glimpse> glimpse_of(pid_t thread) {
  // Whoever may not read this is shown no function either.
  const Result<std::string> io = read_of(thread, "io");
  if (io.failed_with(EACCES)) return std::nullopt;
  const std::string stat = read_of(thread, "stat").value_or("");
  const size_t name_end = stat.rfind(") ");
  if (name_end == std::string::npos) return std::nullopt;
  const std::string_view fields = std::string_view(stat).substr(name_end + 2);
  if (fields.empty() || fields[0] == 'Z' || fields[0] == 'X') return std::nullopt;

  const State state = state_of(thread, fields[0]);
  const std::string accounts = read_of(thread, "schedstat").value_or("");
  if (number_at(accounts, 2) == 0) return std::nullopt;
  return Glimpse{.at = std::chrono::steady_clock::now(),
                 .state = state,
                 .cpu = Duration(number_at(accounts, 0)),
                 .ready = Duration(number_at(accounts, 1)),
                 .turns = number_at(accounts, 2),
                 .user_ticks = number_at(fields, user_ticks_field),
                 .system_ticks = number_at(fields, system_ticks_field),
                 .read_calls = number_after("syscr:", io.value_or("")),
                 .read_bytes = number_after("rchar:", io.value_or(""))};
}

bool sleeps_in_mount(pid_t thread) { return is_in_mount(read_of(thread, "wchan").value_or("")); }

bool has_loaded_libweft(pid_t thread) {
  return read_of(thread, "maps").value_or("").contains("/libweft.so");
}

std::vector<pid_t> all_processes() { return numbers_in("/proc"); }

std::vector<pid_t> threads_of(pid_t process) {
  return numbers_in(fmt::format("/proc/{}/task", process));
}

}  // namespace weft::doctor
