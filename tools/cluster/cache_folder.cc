#include "tools/cluster/cache_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "client/core/cache/store.h"
#include "common/config/quantity.h"
#include "common/runtime/log.h"
#include "common/runtime/printable.h"
#include "tools/host/files.h"

namespace weft {
namespace {

// It is empty, so that no crash can leave half of it. A target has data files of the same names.
constexpr const char* marker_name = "weft-cache";

// For a mount that was unmounted a moment ago, and is saving its cache.
constexpr Duration lock_patience = 5s;
constexpr Duration lock_interval = 20ms;

// Those that the user has to mend, whatever the state of the drive.
constexpr std::array wrong_choices{EBUSY,   ENOTEMPTY, EACCES, EPERM,       ENOENT,
                                   ENOTDIR, EEXIST,    ELOOP,  ENAMETOOLONG};

bool is_data_name(const std::string& name) {
  for (size_t i = 0; i < FileDisk::file_count; ++i) {
    if (name == fmt::format("data.{}", i)) return true;
  }
  return false;
}

Status check_content(const std::string& dir, int fd) {
  const bool marked = ::faccessat(fd, marker_name, F_OK, 0) == 0;
  std::error_code error;
  for (std::filesystem::directory_iterator next(dir, error), end; !error && next != end;
       next.increment(error)) {
    const std::string name = next->path().filename();
    if (name == "lost+found") continue;
    struct stat found{};
    if (::fstatat(fd, name.c_str(), &found, AT_SYMLINK_NOFOLLOW) != 0) {
      return fail_errno("cannot look into " + dir);
    }
    const bool named = name == marker_name ? found.st_size == 0 : marked && is_data_name(name);
    if (!named || !S_ISREG(found.st_mode) || found.st_uid != ::geteuid() || found.st_nlink != 1) {
      return fail(ENOTEMPTY, R"({} holds other data, such as "{}"; give the cache an empty folder)",
                  dir, printable(name));
    }
  }
  if (error) return fail(error.value(), "cannot list {}: {}", dir, error.message());
  return {};
}

Status lock(const std::string& dir, int fd) {
  const Instant deadline = std::chrono::steady_clock::now() + lock_patience;
  while (::flock(fd, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return fail_errno("cannot lock " + dir);
    if (std::chrono::steady_clock::now() > deadline) {
      return fail(EBUSY, "another mount has its cache in {}; each needs a folder of its own", dir);
    }
    std::this_thread::sleep_for(lock_interval);
  }
  return {};
}

// Whoever can write the folder could put other files in place of ours, so it must be private.
Result<Descriptor> claim(const std::string& dir) {
  WEFT_TRY(make_directories(dir, 0700));
  Descriptor folder(::open(dir.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  struct stat found{};
  if (!folder || ::fstat(folder.get(), &found) != 0) return fail_errno("cannot open " + dir);
  WEFT_TRY(check_content(dir, folder.get()));
  if (found.st_uid != ::geteuid()) {
    return fail(EACCES, "{} belongs to another user; give the cache a folder of your own", dir);
  }
  WEFT_TRY(lock(dir, folder.get()));
  if (::fchmod(folder.get(), 0700) != 0) return fail_errno("cannot make private " + dir);
  WEFT_TRY(check_content(dir, folder.get()));
  const Descriptor marker(
      ::openat(folder.get(), marker_name, O_RDONLY | O_CREAT | O_CLOEXEC, 0600));
  if (!marker) return fail_errno("cannot make a file in " + dir);
  return folder;
}

}  // namespace

Result<std::optional<CacheWish>> CacheWish::from(const cli::Arguments& arguments) {
  const auto dir = arguments.value("--cache");
  const auto size = arguments.value("--cache-size");
  if (!dir && !size) return std::nullopt;
  if (!dir || !size) return fail(cli::bad_usage, "--cache and --cache-size go together");
  if (dir->empty()) return fail(cli::bad_usage, "--cache is empty");
  CacheWish wish;
  WEFT_ASSIGN(wish.size_bytes, cli::for_flag("--cache-size", parse_size(*size)));
  if (wish.size_bytes < client::min_cache_size || wish.size_bytes > client::max_cache_size) {
    return fail(cli::bad_usage, "--cache-size must be from {} to {}",
                format_size(client::min_cache_size), format_size(client::max_cache_size));
  }
  // On a broken drive the mount goes on, and says so.
  std::error_code error;
  wish.dir = resolve_path(*dir).value_or(std::filesystem::absolute(*dir, error).string());
  return wish;
}

Result<CacheFolder> CacheFolder::open(EventLoop& loop, const std::string& dir) {
  CacheFolder folder;
  Status opened;
  if (Result<Descriptor> claimed = claim(dir)) {
    folder.lock_ = *std::move(claimed);
    opened = folder.attach(loop, dir);
  } else {
    opened = fail(claimed.error());
    if (std::ranges::count(wrong_choices, claimed.error().code) > 0) return fail(claimed.error());
  }
  if (!opened) {
    folder.trouble_ = opened.error().message();
    log::warning("going on without a cache: {}", folder.trouble_);
  }
  return folder;
}

Status CacheFolder::attach(EventLoop& loop, const std::string& dir) {
  auto ring = Ring::create(loop);
  if (!ring) {
    const int code = ring.error().code;
    return fail(code, "it needs io_uring, which cannot be had here: {}", Error{code, {}}.message());
  }
  ring_ = *std::move(ring);
  ring_->hand_off_changes();
  WEFT_ASSIGN(auto disk, FileDisk::open(*ring_, dir));
  WEFT_TRY(loop.run(disk->attach()));
  disk_ = std::move(disk);
  return {};
}

}  // namespace weft
