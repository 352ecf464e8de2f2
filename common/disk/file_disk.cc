#include "common/disk/file_disk.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "common/layout/checksum.h"
#include "common/runtime/log.h"

namespace weft {
namespace {

// How long a killed process's last writes may take to land.
constexpr Duration lock_patience = 10s;

Failure io_failure(int result, std::string_view verb, const std::string& path) {
  errno = -result;
  return fail_errno(fmt::format("cannot {} {}", verb, path));
}

// Device numbers are unique only within one running kernel.
uint64_t filesystem_of(const struct stat& status) {
  std::string boot;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), boot);
  return checksum(fmt::format("{} {}", boot, status.st_dev));
}

// A stacked filesystem accepts the flag even if the one below it does not, and then fails every
// call. So it is tried.
bool enable_direct_io(int fd) {
  if (::fcntl(fd, F_SETFL, O_DIRECT) != 0) return false;
  const AlignedBytes block(Disk::alignment);
  if (::pread(fd, block.span().data(), Disk::alignment, 0) >= 0 || errno != EINVAL) return true;
  ::fcntl(fd, F_SETFL, 0);
  return false;
}

// ramfs states no size: it has the machine's memory. That includes the page cache, which gives way
// to it, and which leaves next to nothing free on a machine that has been up for a while.
Result<DiskSpace> space_in_memory() {
  DiskSpace space;
  std::ifstream lines("/proc/meminfo");
  std::string name;
  std::string unit;
  for (uint64_t amount = 0; lines >> name >> amount && std::getline(lines, unit);) {
    if (name == "MemTotal:") space.total_bytes = amount * kib;
    if (name == "MemAvailable:") {
      space.available_bytes = amount * kib;
      return space;
    }
  }
  return fail(ENODATA, "cannot find the available memory in /proc/meminfo");
}

}  // namespace

Result<std::unique_ptr<FileDisk>> FileDisk::open(Ring& ring, const std::string& dir) {
  std::error_code error;
  std::filesystem::create_directories(dir, error);
  if (error) return fail(error.value(), "cannot make {}: {}", dir, error.message());
  Descriptor directory(::open(dir.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  struct stat status{};
  if (!directory || ::fstat(directory.get(), &status) != 0) return fail_errno("cannot open " + dir);
  return std::unique_ptr<FileDisk>(
      new FileDisk(ring, dir, std::move(directory), filesystem_of(status)));
}

FileDisk::FileDisk(Ring& ring, std::string dir, Descriptor directory, uint64_t filesystem)
    : ring_(ring), dir_(std::move(dir)), directory_(std::move(directory)), filesystem_(filesystem) {
  for (size_t i = 0; i < file_count; ++i) files_[i].path = fmt::format("{}/data.{}", dir_, i);
}

Task<Status> FileDisk::attach() {
  for (File& file : files_) {
    if (!file.descriptor) WEFT_CO_TRY(co_await open_file(&file));
  }
  if (!direct_io_) {
    log::warning("the filesystem of {} has no O_DIRECT, so data goes through the page cache", dir_);
  }
  // The files' names must be durable, and so must the directory's own, which may be new.
  const Descriptor parent(::openat(directory_.get(), "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (::fsync(directory_.get()) != 0 || (parent && ::fsync(parent.get()) != 0)) {
    co_return fail_errno("cannot sync " + dir_);
  }
  co_return {};
}

Task<Status> FileDisk::open_file(File* file) {
  Descriptor descriptor(::open(file->path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!descriptor) co_return fail_errno("cannot open " + file->path);
  if (!enable_direct_io(descriptor.get())) direct_io_ = false;
  // Only the owner may set this, and reads work without it.
  ::fcntl(descriptor.get(), F_SETFL, ::fcntl(descriptor.get(), F_GETFL) | O_NOATIME);

  // A killed process keeps this lock until its I/O has ended, which may be after it is reaped.
  // Without the wait, one of its writes could land on space that we have given out again.
  const Instant deadline = now() + lock_patience;
  while (::flock(descriptor.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) co_return fail_errno("cannot lock " + file->path);
    if (now() > deadline) co_return fail(EBUSY, "another process holds {}; stop it", file->path);
    co_await sleep_for(5ms);
  }
  file->registration = ring_.tables().add_file(descriptor.get());
  file->descriptor = std::move(descriptor);
  co_return {};
}

void FileDisk::expect_reuse(std::span<char> memory) {
  if (!reused_.contains(memory.data())) reused_[memory.data()] = ring_.tables().add_memory(memory);
}

// For as much of the range as lies in its first zone.
Ring::Request FileDisk::request_at(Ring::Call call, uint64_t offset, uint64_t length) {
  const uint64_t within = offset % zone_size;
  return {.call = call,
          .fd = file_at(offset).descriptor.get(),
          .offset = (offset / zone_size / file_count * zone_size) + within,
          .length = std::min(length, zone_size - within)};
}

Task<Status> FileDisk::read(uint64_t offset, std::span<char> into) {
  while (!into.empty()) {
    Ring::Request request = request_at(Ring::Call::read, offset, into.size());
    request.memory = into.data();
    const int result = co_await ring_.run(request);
    if (result < 0) co_return io_failure(result, "read", file_at(offset).path);
    size_t done = result;
    if (done == 0 || done % alignment != 0) {  // The file ends here.
      std::ranges::fill(into.subspan(done, request.length - done), 0);
      done = request.length;
    }
    offset += done;
    into = into.subspan(done);
  }
  co_return {};
}

Task<Status> FileDisk::write(uint64_t offset, std::span<const char> bytes) {
  while (!bytes.empty()) {
    File& file = file_at(offset);
    Ring::Request request = request_at(Ring::Call::write, offset, bytes.size());
    request.memory = bytes.data();
    const int result = co_await ring_.run(request);
    if (result <= 0) co_return io_failure(result < 0 ? result : -EIO, "write", file.path);
    file.dirty = true;
    offset += result;
    bytes = bytes.subspan(result);
  }
  co_return {};
}

Task<Status> FileDisk::sync() {
  TaskGroup syncs;
  for (File& file : files_) {
    if (std::exchange(file.dirty, false)) syncs.start(sync_file(&file));
  }
  co_return co_await syncs.join();
}

Task<Status> FileDisk::sync_file(File* file) {
  const int result =
      co_await ring_.run({.call = Ring::Call::sync_data, .fd = file->descriptor.get()});
  if (result < 0) co_return io_failure(result, "sync", file->path);
  co_return {};
}

Task<Status> FileDisk::reserve(uint64_t offset, uint64_t length) {
  return change_space(Ring::Call::reserve, offset, length);
}

Task<Status> FileDisk::punch(uint64_t offset, uint64_t length) {
  return change_space(Ring::Call::punch, offset, length);
}

Task<Status> FileDisk::change_space(Ring::Call call, uint64_t offset, uint64_t length) {
  while (length > 0) {
    const Ring::Request request = request_at(call, offset, length);
    const int result = co_await ring_.run(request);
    // A filesystem without fallocate takes space as it is written, and keeps it.
    if (result < 0 && result != -EOPNOTSUPP) {
      co_return io_failure(result, call == Ring::Call::punch ? "punch a hole in" : "grow",
                           file_at(offset).path);
    }
    offset += request.length;
    length -= request.length;
  }
  co_return {};
}

Result<uint64_t> FileDisk::size() const {
  uint64_t size = 0;
  for (size_t i = 0; i < file_count; ++i) {
    struct stat status{};
    if (::fstat(files_[i].descriptor.get(), &status) != 0) {
      return fail_errno("cannot stat " + files_[i].path);
    }
    if (status.st_size == 0) continue;
    const uint64_t last = status.st_size - 1;
    const uint64_t zone = (last / zone_size * file_count) + i;
    size = std::max(size, round_up((zone * zone_size) + (last % zone_size) + 1, alignment));
  }
  return size;
}

Result<DiskSpace> FileDisk::space() const {
  struct statvfs status{};
  if (::fstatvfs(directory_.get(), &status) != 0) return fail_errno("cannot measure " + dir_);
  if (status.f_blocks == 0) return space_in_memory();
  return DiskSpace{.total_bytes = uint64_t{status.f_blocks} * status.f_frsize,
                   .available_bytes = uint64_t{status.f_bavail} * status.f_frsize};
}

}  // namespace weft
