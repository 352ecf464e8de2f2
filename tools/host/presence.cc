#include "tools/host/presence.h"

#include <fcntl.h>

#include <filesystem>
#include <thread>

#include "common/layout/partition.h"

namespace weft {
namespace {

constexpr Duration retry_interval = 10ms;

struct flock lock_of(off_t length) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = 0, .l_len = length, .l_pid = 0};
}

// The lock that is in the way, with type F_UNLCK if there is none.
struct flock lock_on(const Descriptor& file) {
  struct flock lock = lock_of(1);
  if (::fcntl(file.get(), F_GETLK, &lock) != 0) lock.l_type = F_UNLCK;
  return lock;
}

}  // namespace

Presence::Presence(std::string path, std::string_view owner)
    : path_(std::move(path)), length_(static_cast<off_t>(name_hash(owner))) {}

Result<Descriptor> Presence::claim(Duration patience) const {
  Descriptor file(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644));
  if (!file) return fail_errno("cannot open " + path_);

  const Instant deadline = std::chrono::steady_clock::now() + patience;
  const struct flock lock = lock_of(length_);
  while (::fcntl(file.get(), F_SETLK, &lock) != 0) {
    if (errno != EAGAIN && errno != EACCES) return fail_errno("cannot lock " + path_);
    if (std::chrono::steady_clock::now() >= deadline) {
      const std::filesystem::path path = path_;
      return fail(EBUSY, "{} is in use by another weft process (pid {}), which holds {}",
                  path.parent_path().string(), lock_on(file).l_pid, path.filename().string());
    }
    std::this_thread::sleep_for(retry_interval);
  }
  return file;
}

Result<std::optional<Process>> Presence::holder() const {
  const Descriptor file(::open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
  if (!file) return fail_errno("cannot open " + path_);

  const struct flock lock = lock_on(file);
  if (lock.l_type == F_UNLCK || lock.l_len != length_) return std::nullopt;
  if (lock.l_pid <= 0) {
    return fail(EBUSY, "{} is held by a process in another container or on another machine", path_);
  }
  Result<Process> process = Process::find(lock.l_pid);
  // If the lock is still that pid's, the pid was not reused before we took the handle.
  if (process.failed_with(ESRCH) || lock_on(file).l_pid != lock.l_pid) return std::nullopt;
  if (!process) return fail(process.error());
  return *std::move(process);
}

}  // namespace weft
