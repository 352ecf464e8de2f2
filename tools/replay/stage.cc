#include "tools/replay/stage.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <future>

#include "common/config/quantity.h"
#include "common/runtime/printable.h"
#include "tools/bench/data_file.h"

namespace weft::replay {
namespace {

// Enough to hide a network's round trips.
constexpr size_t makers = 8;

Failure cannot_prepare(const Prop& prop) {
  const int error = errno;
  return fail(error, "cannot prepare /{}: {}", printable(prop.path),
              Error{.code = error}.message());
}

Status make_leaf(int top, const Prop& prop, bench::Transfer& transfer,
                 const std::atomic<bool>& stop) {
  if (prop.type == Type::symlink) {
    return ::symlinkat("unknown", top, prop.path.c_str()) == 0 ? Status() : cannot_prepare(prop);
  }
  const Descriptor file(
      ::openat(top, prop.path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (!file) return cannot_prepare(prop);
  const uint64_t key = bench::hash_of(prop.path);
  uint64_t written_to = 0;
  for (const auto& [start, end] : prop.data) {
    for (uint64_t at = start; at < std::min(end, prop.size) && !stop; written_to = at) {
      const size_t length = std::min(std::min(end, prop.size) - at, bench::Transfer::capacity);
      bench::fill_content(key, at, {transfer.bytes, length});
      const ssize_t count = ::pwrite(file.get(), transfer.bytes, length, at);
      if (count == 0) errno = ENOSPC;
      if (count <= 0) return cannot_prepare(prop);
      at += count;
    }
  }
  if (written_to < prop.size && ::ftruncate(file.get(), prop.size) != 0)
    return cannot_prepare(prop);
  if (written_to == 0) return {};
  // Only clean pages can be dropped.
  if (::fdatasync(file.get()) != 0) return cannot_prepare(prop);
  ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
  return {};
}

}  // namespace

Result<Stage> Stage::make_in(const std::string& directory) {
  std::string path = std::filesystem::path(directory) / "weft-replay-XXXXXX";
  if (::mkdtemp(path.data()) == nullptr)
    return fail_errno("cannot write in " + printable(directory));
  Descriptor fd(::open(path.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  const Status opened = fd ? Status() : fail_errno("cannot open it");
  Stage stage(path, std::move(fd));
  const Status status = opened ? stage.check_private() : opened;
  if (status) return stage;
  ::rmdir(path.c_str());
  return fail(status.error().code, "{}: {}", printable(path), status.error().message());
}

std::string Stage::path_to(std::string_view relative) const {
  return fmt::format("/proc/self/fd/{}/{}", fd(), relative);
}

// Another directory may have taken its name before it was opened, and anyone else who could write
// in it could lead the replay out with a symlink.
Status Stage::check_private() const {
  struct stat top{};
  if (::stat(path_to(".").c_str(), &top) != 0) return fail_errno("cannot reach it through /proc");
  std::error_code error;
  if (!std::filesystem::is_empty(path_to("."), error)) {
    return fail(EEXIST, "is not the empty directory that the replay made");
  }
  if (top.st_uid == ::geteuid() && (top.st_mode & 077) == 0) return {};

  // Some filesystems map owners or keep no modes. A new file shows what they make of ours.
  const std::string probe = path_to(wings);
  struct stat ours{};
  if (const Descriptor file(::open(probe.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
      !file || ::fstat(file.get(), &ours) != 0) {
    return fail_errno("cannot write in it");
  }
  ::unlink(probe.c_str());
  const mode_t forbidden = (ours.st_mode & 077) == 0 ? 077 : 022;
  if (top.st_uid == ours.st_uid && (top.st_mode & forbidden) == 0) return {};
  return fail(EPERM, "is open to other users, who could lead the replay to files outside it");
}

Status Stage::check_room(const std::deque<Prop>& props) const {
  uint64_t needed = 0;
  for (const Prop& prop : props) needed += std::min(prop.data_bytes(), UINT64_MAX - needed);
  struct statvfs usage{};
  if (::fstatvfs(fd(), &usage) != 0 || usage.f_blocks == 0) return {};  // It does not say.
  const uint64_t room = usage.f_bavail * usage.f_frsize;
  if (needed <= room) return {};
  return fail(ENOSPC, "the files that the trace reads need {}, and only {} is free",
              format_rounded_size(needed), format_rounded_size(room));
}

Status Stage::furnish(const std::deque<Prop>& props,
                      const std::function<Status(size_t)>& pulse) const {
  WEFT_TRY(check_room(props));
  std::atomic<size_t> made = 0;
  for (const Prop& prop : props) {
    if (prop.type != Type::directory) continue;
    if (::mkdirat(fd(), prop.path.c_str(), 0755) != 0) return cannot_prepare(prop);
    WEFT_TRY(pulse(++made));
  }

  std::atomic<size_t> next = 0;
  std::atomic<bool> stop = false;
  const auto make_leaves = [&]() -> Status {
    const auto transfer = std::make_unique_for_overwrite<bench::Transfer>();
    for (size_t i = next++; i < props.size() && !stop; i = next++) {
      if (props[i].type == Type::directory) continue;
      if (Status status = make_leaf(fd(), props[i], *transfer, stop); !status) {
        stop = true;
        return status;
      }
      ++made;
    }
    return {};
  };
  std::vector<std::future<Status>> outcomes(std::min(makers, props.size()));
  for (auto& outcome : outcomes) {
    outcome = std::async(std::launch::async | std::launch::deferred, make_leaves);
  }
  Status status;
  for (auto& outcome : outcomes) {
    while (status && outcome.wait_for(100ms) == std::future_status::timeout) status = pulse(made);
    if (status) status = outcome.get();
  }
  stop = true;  // For those that the futures now wait for.
  return status;
}

Status Stage::clear(bool keep_tree) const {
  namespace fs = std::filesystem;
  std::error_code error;
  if (keep_tree) {
    fs::remove_all(path_to(wings), error);
  } else {
    for (fs::directory_iterator entry(path_to("."), error); entry != fs::directory_iterator();
         entry.increment(error)) {
      fs::remove_all(entry->path(), error);
      if (error) break;
    }
  }
  if (error) return fail(error.value(), "cannot clear {}: {}", printable(path_), error.message());
  if (!fs::equivalent(path_, path_to("."), error)) {
    return fail(ENOENT, "{} was moved during the replay, and stays where it went",
                printable(path_));
  }
  if (keep_tree || ::rmdir(path_.c_str()) == 0) return {};
  return fail_errno("cannot remove " + printable(path_));
}

}  // namespace weft::replay
