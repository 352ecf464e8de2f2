#include "tools/replay/performer.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include <algorithm>
#include <cstdio>

namespace weft::replay {
namespace {

// Without O_APPEND, since each write has its offset.
constexpr int kept_open_flags = O_ACCMODE | O_TRUNC | O_SYNC | O_DSYNC | O_DIRECT;

constexpr uint64_t usual_listing_bytes = 32 * kib;

// Never setuid, and never such that the replay is locked out of its own files.
mode_t permissions(const Step& step, bool directory) {
  if (step.mode == 0) return directory ? 0755 : 0644;
  return (step.mode & 0777) | (directory ? 0700 : 0600);
}

// A mount takes unaligned transfers with O_DIRECT, and most filesystems do not.
void leave_direct_mode(int fd) { ::fcntl(fd, F_SETFL, ::fcntl(fd, F_GETFL) & ~O_DIRECT); }

// An old path can make the replay remove a directory that the job still listed. It is then empty.
int64_t list(int fd, const Step& step, char* buffer) {
  if (step.offset == 0 && ::lseek(fd, 0, SEEK_SET) < 0) return -1;
  const int64_t bytes = ::getdents64(
      fd, buffer, step.length == 0 ? usual_listing_bytes : std::clamp(step.length, kib, mib));
  return bytes < 0 && errno == ENOENT ? 0 : bytes;
}

}  // namespace

Outcome Performer::perform(const Step& step, bench::Transfer& transfer) {
  if (is_any(step.op, Op::read, Op::write)) return move_bytes(step, transfer.bytes);
  const Instant start = bench::now();
  const int error = call(step, transfer.bytes) < 0 ? errno : 0;
  return {.error = error, .taken = bench::now() - start};
}

int64_t Performer::call(const Step& step, char* buffer) {
  const int top = stage_.fd();
  const int fd = fd_of(step);
  const char* path = step.path.c_str();
  const char* to = step.to.c_str();
  struct stat attributes{};
  struct statvfs usage{};
  switch (step.op) {
    case Op::lookup:
    case Op::getattr:
      if (step.slot != no_slot) return ::fstat(fd, &attributes);
      return ::fstatat(top, path, &attributes, AT_SYMLINK_NOFOLLOW);
    case Op::setattr:
      return set_attributes(step);
    case Op::readlink:
      return ::readlinkat(top, path, buffer, PATH_MAX);
    case Op::statfs:
      return ::fstatvfs(top, &usage);
    case Op::mkdir:
      return ::mkdirat(top, path, permissions(step, true));
    case Op::mknod:  // A device would lead outside, and a FIFO could block.
      return ::mknodat(top, path, S_IFREG | permissions(step, false), 0);
    case Op::symlink:
      return ::symlinkat(to, top, path);
    case Op::link:
      return ::linkat(top, path, top, to, 0);
    case Op::rename:  // The planner has seen to RENAME_NOREPLACE, which some filesystems refuse.
      return ::renameat2(top, path, top, to, step.flags & RENAME_EXCHANGE);
    case Op::unlink:
      return ::unlinkat(top, path, 0);
    case Op::rmdir:
      return ::unlinkat(top, path, AT_REMOVEDIR);
    case Op::create:
    case Op::open:
    case Op::opendir:
      return open(step);
    case Op::fallocate:
      return ::fallocate(
          fd, step.flags & (FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE),
          step.offset, step.length);
    case Op::fsync:
    case Op::fsyncdir:
      return (step.flags & 1) != 0 ? ::fdatasync(fd) : ::fsync(fd);
    case Op::flush: {
      const int copy = ::dup(fd);  // Every close flushes, and only the last one releases.
      return copy < 0 ? -1 : ::close(copy);
    }
    case Op::release:
    case Op::releasedir:
      slots_[step.slot] = Descriptor();
      return 0;
    case Op::readdir:
      return list(fd, step, buffer);
    default:
      return use_xattr(step, buffer);
  }
}

int Performer::open(const Step& step) {
  int flags = O_DIRECTORY;
  if (step.op != Op::opendir) flags = (step.flags & kept_open_flags) | (direct_ ? O_DIRECT : 0);
  if (step.op == Op::create) flags |= O_CREAT | (step.flags & O_EXCL);
  const auto open_with = [&](int chosen) {
    return ::openat(stage_.fd(), step.path.c_str(), chosen | O_NOFOLLOW | O_CLOEXEC,
                    permissions(step, false));
  };
  int fd = open_with(flags);
  // A filesystem that has no O_DIRECT refuses it after it has made the file.
  if (fd < 0 && errno == EINVAL && (flags & O_DIRECT) != 0)
    fd = open_with(flags & ~(O_DIRECT | O_EXCL));
  if (fd < 0) return -1;
  Descriptor opened(fd);
  if (step.slot != no_slot) slots_[step.slot] = std::move(opened);
  return 0;
}

// A trace has neither owners nor times, so any other change sets the times to now.
int Performer::set_attributes(const Step& step) const {
  const int fd = fd_of(step);
  const bool by_fd = step.slot != no_slot;
  const char* path = step.path.c_str();
  if ((step.flags & FATTR_SIZE) != 0) {
    return by_fd ? ::ftruncate(fd, step.size) : ::truncate(stage_.path_to(path).c_str(), step.size);
  }
  if ((step.flags & FATTR_MODE) != 0) {
    const mode_t mode = (step.mode & 0777) | S_IRUSR | S_IWUSR;
    return by_fd ? ::fchmod(fd, mode) : ::fchmodat(stage_.fd(), path, mode, 0);
  }
  return by_fd ? ::futimens(fd, nullptr)
               : ::utimensat(stage_.fd(), path, nullptr, AT_SYMLINK_NOFOLLOW);
}

int64_t Performer::use_xattr(const Step& step, char* buffer) const {
  const int fd = fd_of(step);
  const bool by_fd = step.slot != no_slot;
  const std::string path = stage_.path_to(step.path);
  const char* name = step.to.c_str();
  // A read has room for anything, unless it only asked for the size.
  const size_t room = step.length == 0 ? 0 : XATTR_SIZE_MAX;
  if (step.op == Op::getxattr) {
    return by_fd ? ::fgetxattr(fd, name, buffer, room)
                 : ::lgetxattr(path.c_str(), name, buffer, room);
  }
  if (step.op == Op::listxattr) {
    return by_fd ? ::flistxattr(fd, buffer, room) : ::llistxattr(path.c_str(), buffer, room);
  }
  if (step.op == Op::removexattr) {
    return by_fd ? ::fremovexattr(fd, name) : ::lremovexattr(path.c_str(), name);
  }
  WEFT_ASSERT(step.op == Op::setxattr);
  const size_t length = std::min<uint64_t>(step.length, XATTR_SIZE_MAX);
  std::fill_n(buffer, length, 'x');
  return by_fd ? ::fsetxattr(fd, name, buffer, length, 0)
               : ::lsetxattr(path.c_str(), name, buffer, length, 0);
}

Outcome Performer::move_bytes(const Step& step, char* buffer) const {
  const int fd = fd_of(step);
  const bool writes = step.op == Op::write;
  Outcome outcome;
  bool retried = false;
  while (outcome.bytes < step.length && !stopped_) {
    const uint64_t offset = step.offset + outcome.bytes;
    const size_t length = std::min(step.length - outcome.bytes, bench::Transfer::capacity);
    if (writes) bench::fill_content(step.file << 40, offset, {buffer, length});
    const Instant start = bench::now();
    const ssize_t count =
        writes ? ::pwrite(fd, buffer, length, offset) : ::pread(fd, buffer, length, offset);
    const int error = count < 0 ? errno : 0;
    outcome.taken += bench::now() - start;
    if (error == EINVAL && !std::exchange(retried, true)) {
      leave_direct_mode(fd);
      continue;
    }
    outcome.error = error;
    if (count <= 0) break;
    outcome.bytes += count;
    if (!writes && std::cmp_less(count, length)) break;
  }
  return outcome;
}

int Performer::fd_of(const Step& step) const {
  return step.slot == no_slot ? -1 : slots_[step.slot].get();
}

}  // namespace weft::replay
