#include "tools/checkpoint/directory.h"

#include <dirent.h>

#include <xxhash.h>

#ifdef __x86_64__
#include <xxh_x86dispatch.h>
#endif

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <thread>

#include "common/posix/read.h"
#include "common/posix/write.h"
#include "common/runtime/units.h"
#include "tools/checkpoint/manifest.h"
#include "tools/paths/control.h"

namespace weft::checkpoint {
namespace {

// The mount reads ahead on all of a file's targets, so a few files at once fill a link.
constexpr size_t max_threads = 8;
constexpr uint64_t read_size = 4 * mib;
constexpr uint64_t direct_alignment = 4 * kib;

constexpr int directory_flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;

}  // namespace

Result<Directory> Directory::adopt(Descriptor fd, std::string path) {
  struct stat found{};
  if (!fd || ::fstat(fd.get(), &found) != 0) return fail_errno(path);
  Directory directory;
  directory.fd_ = std::move(fd);
  directory.path_ = std::move(path);
  directory.inode_ = found.st_ino;
  directory.device_ = found.st_dev;
  return directory;
}

Result<Directory> Directory::open(std::string path) {
  Descriptor fd(::open(path.c_str(), directory_flags));
  return adopt(std::move(fd), std::move(path));
}

std::string Directory::path_of(std::string_view below) const {
  return fmt::format("{}/{}", path_, below);
}

Result<Directory::Place> Directory::place_of(const std::string& below) const {
  Place place{.fd = fd_.get()};
  size_t start = 0;
  for (size_t end = 0; (end = below.find('/', start)) != std::string::npos; start = end + 1) {
    const std::string name = below.substr(start, end - start);
    Descriptor next(::openat(place.fd, name.c_str(), directory_flags | O_NOFOLLOW));
    if (!next) return fail_errno(path_of(below));
    place.fd = next.get();
    place.parent = std::move(next);
  }
  place.name = below.substr(start);
  return place;
}

Result<Directory> Directory::enter(const std::string& below) const {
  WEFT_ASSIGN(const Place place, place_of(below));
  std::string path = path_of(below);
  Descriptor fd(::openat(place.fd, place.name.c_str(), directory_flags | O_NOFOLLOW));
  return adopt(std::move(fd), std::move(path));
}

Result<Directory> Directory::make_or_enter(const std::string& name) const {
  if (::mkdirat(fd_.get(), name.c_str(), 0777) != 0 && errno != EEXIST) {
    return fail_errno("cannot create " + path_of(name));
  }
  return enter(name);
}

Result<std::vector<std::string>> Directory::names() const {
  dirent** found = nullptr;
  const int count = ::scandirat(fd_.get(), ".", &found, nullptr, nullptr);
  if (count < 0) return fail_errno("cannot list " + path_);
  std::vector<std::string> all;
  for (dirent* entry : std::span(found, count)) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") all.emplace_back(name);
    std::free(entry);
  }
  std::free(static_cast<void*>(found));
  return all;
}

Result<struct stat> Directory::status(const std::string& below) const {
  WEFT_ASSIGN(const Place place, place_of(below));
  struct stat found{};
  if (::fstatat(place.fd, place.name.c_str(), &found, AT_SYMLINK_NOFOLLOW) != 0) {
    return fail_errno(path_of(below));
  }
  return found;
}

Result<Descriptor> Directory::open_file(const std::string& below, int flags) const {
  WEFT_ASSIGN(const Place place, place_of(below));
  // Without O_NONBLOCK, a FIFO in the file's place would keep us waiting.
  Descriptor file(::openat(place.fd, place.name.c_str(),
                           flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0666));
  struct stat found{};
  if (!file || ::fstat(file.get(), &found) != 0) return fail_errno(path_of(below));
  if (!S_ISREG(found.st_mode)) return fail(ELOOP, "{} is not a regular file", path_of(below));
  return file;
}

Result<std::string> Directory::read(const std::string& below, size_t limit) const {
  WEFT_ASSIGN(const Descriptor file, open_file(below));
  WEFT_ASSIGN(std::string content, read_up_to(file, limit + 1, "cannot read " + path_of(below)));
  if (content.size() <= limit) return content;
  return fail(damaged, "{} has more than {} bytes", path_of(below), limit);
}

Result<uint64_t> Directory::checksum(const std::string& below, uint64_t size,
                                     const Watcher& watch) const {
  WEFT_ASSIGN(const Descriptor file, open_file(below));
  // The servers' bytes are what counts. A copy may be on a filesystem that refuses both of these.
  ::fcntl(file.get(), F_SETFL, O_DIRECT);
  std::ignore = skip_cache(file.get());
  const uint64_t room = std::min(read_size, round_up(size + 1, direct_alignment));
  const std::unique_ptr<void, decltype(&std::free)> buffer(
      std::aligned_alloc(direct_alignment, room), std::free);
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  if (!buffer || !state) return fail(ENOMEM);
  XXH3_64bits_reset(state.get());
  for (uint64_t left = size; left > 0;) {
    const ssize_t count = ::read(file.get(), buffer.get(), room);
    if (count < 0) return fail_errno("cannot read " + path_of(below));
    if (count == 0) return fail(damaged, "{} shrank while it was read", path_of(below));
    const uint64_t taken = std::min<uint64_t>(count, left);
    XXH3_64bits_update(state.get(), buffer.get(), taken);
    left -= taken;
    watch(taken);
  }
  return XXH3_64bits_digest(state.get());
}

Status Directory::replace(const std::string& name, std::string_view content) const {
  const std::string draft = draft_of(name);
  // One that was left behind may be a hard link to something else.
  if (Status gone = remove(draft); !gone && !gone.failed_with(ENOENT)) return gone;
  WEFT_ASSIGN(const Descriptor file, open_file(draft, O_WRONLY | O_CREAT | O_EXCL));
  WEFT_TRY(write_all(file.get(), content, "cannot write " + path_of(name)));
  if (::fsync(file.get()) != 0 ||
      ::renameat(fd_.get(), draft.c_str(), fd_.get(), name.c_str()) != 0) {
    return fail_errno("cannot write " + path_of(name));
  }
  return sync();
}

Status Directory::move(const std::string& name, const Directory& to,
                       const std::string& new_name) const {
  if (::renameat2(fd_.get(), name.c_str(), to.fd_.get(), new_name.c_str(), RENAME_NOREPLACE) != 0) {
    return fail_errno(fmt::format("cannot move {} to {}", path_of(name), to.path_of(new_name)));
  }
  return {};
}

Status Directory::remove(const std::string& below, bool is_directory) const {
  WEFT_ASSIGN(const Place place, place_of(below));
  if (::unlinkat(place.fd, place.name.c_str(), is_directory ? AT_REMOVEDIR : 0) != 0) {
    return fail_errno("cannot remove " + path_of(below));
  }
  return {};
}

Status Directory::sync() const {
  if (::fsync(fd_.get()) != 0) return fail_errno("cannot sync " + path_);
  return {};
}

Status in_parallel(size_t count, const std::function<Status(size_t)>& work) {
  std::mutex mutex;
  size_t next = 0;
  Status outcome;
  const auto take_turns = [&] {
    std::unique_lock lock(mutex);
    while (outcome && next < count) {
      const size_t index = next++;
      lock.unlock();
      Status done = work(index);
      lock.lock();
      if (outcome) outcome = std::move(done);
    }
  };
  {
    std::vector<std::jthread> threads;
    while (threads.size() + 1 < std::min(count, max_threads)) threads.emplace_back(take_turns);
    take_turns();
  }
  return outcome;
}

}  // namespace weft::checkpoint
