#include "tools/host/loose_directory.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>

#include "tools/host/mount_table.h"

namespace weft {
namespace {

constexpr int directory_flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;

// A child that shares our descriptors opens the directory in these new namespaces, which end with
// it. False if the kernel refuses them. Its end sends no signal, and no plain wait sees it.
bool reopen_in(uint64_t namespaces, const std::string& path, const Descriptor& directory) {
  clone_args arguments{.flags = namespaces | CLONE_FILES};
  const auto child = static_cast<pid_t>(::syscall(SYS_clone3, &arguments, sizeof arguments));
  if (child < 0) return false;
  if (child == 0) {
    // Only system calls, since the C library does not know of this process.
    if (const auto copy = ::syscall(SYS_openat, AT_FDCWD, path.c_str(), directory_flags);
        copy >= 0) {
      ::syscall(SYS_dup3, copy, directory.get(), O_CLOEXEC);
      ::syscall(SYS_close, copy);
    }
    ::syscall(SYS_exit, 0);
  }
  while (::waitpid(child, nullptr, __WALL) < 0 && errno == EINTR) continue;
  return true;
}

// A table that cannot be read is taken to have it.
bool is_mounted(const std::string& device) {
  const auto mounts = all_mounts();
  return !mounts || std::ranges::count(*mounts, device, &MountEntry::device) > 0;
}

}  // namespace

Result<LooseDirectory> LooseDirectory::open(const std::string& path) {
  LooseDirectory loose;
  loose.directory_ = Descriptor(::open(path.c_str(), directory_flags));
  struct statx status{};
  if (!loose.directory_ ||
      ::statx(loose.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) != 0) {
    return fail_errno(path);
  }
  loose.device_ = device_of(status);
  Descriptor table(::open(mount_table_path, O_RDONLY | O_CLOEXEC));
  if (!table || !is_mounted(loose.device_)) return loose;

  loose.table_ = std::move(table);
  // An ordinary user gets a mount namespace only within a user namespace.
  if (!reopen_in(CLONE_NEWNS, path, loose.directory_)) {
    reopen_in(CLONE_NEWNS | CLONE_NEWUSER, path, loose.directory_);
  }
  return loose;
}

bool LooseDirectory::is_unmounted() {
  pollfd changes{.fd = table_.get(), .events = POLLPRI};
  unmounted_ |= ::poll(&changes, 1, 0) > 0 && !is_mounted(device_);
  return unmounted_;
}

}  // namespace weft
