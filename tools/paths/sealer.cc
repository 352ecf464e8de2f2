#include "tools/paths/sealer.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <filesystem>

#include "common/runtime/descriptor.h"
#include "tools/paths/control.h"

namespace weft {
namespace {

constexpr int max_depth = 1000;  // Each level keeps a descriptor.
constexpr int open_flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;

// A directory is sealed before it is listed, so no name can come or go behind the walk.
class Walk {
 public:
  Walk(pb::SealWish wish, SealWatcher watcher, dev_t device)
      : wish_(std::move(wish)), watcher_(std::move(watcher)), device_(device) {}

  Status directory(int fd, const std::filesystem::path& path, int depth) {
    pb::SealStep step;
    *step.mutable_wish() = wish_;
    while (true) {
      WEFT_ASSIGN(const pb::SealProgress progress, step_sealing(fd, step));
      for (const pb::SealTally& tally : progress.tallies()) add(tally);
      for (const std::string& name : progress.refused()) {
        report(path / name, {.code = EPERM, .cause = "only its owner or root may"});
      }
      watcher_.progress(census_);
      for (const std::string& name : progress.subdirectories()) {
        WEFT_TRY(go_on_after(subdirectory(fd, path, name, depth + 1), path / name));
      }
      if (!progress.has_next_hash()) return {};
      step.set_from_hash(progress.next_hash());
    }
  }

  [[nodiscard]] const SealCensus& census() const { return census_; }

 private:
  Status subdirectory(int parent, const std::filesystem::path& above, const std::string& name,
                      int depth) {
    if (depth > max_depth) return fail(ELOOP, "it is over {} directories deep", max_depth);
    const Descriptor fd(::openat(parent, name.c_str(), open_flags | O_NOFOLLOW));
    struct stat found{};
    if (!fd || ::fstat(fd.get(), &found) != 0) return fail(errno);
    if (found.st_dev != device_) return fail(EXDEV, "another filesystem is mounted on it");
    return directory(fd.get(), above / name, depth);
  }

  Status go_on_after(Status done, const std::filesystem::path& path) {
    const auto is_one_of = [&done](std::initializer_list<int> codes) {
      return std::ranges::count(codes, done.error().code) > 0;
    };
    if (done || is_one_of({ENOENT, ESTALE})) return {};  // It was removed meanwhile.
    if (!is_one_of({EPERM, EACCES, EXDEV, ELOOP, ENOTDIR})) return done;
    report(path, done.error());
    return {};
  }

  void add(const pb::SealTally& tally) {
    census_.files += tally.files();
    census_.directories += tally.directories();
    census_.bytes += tally.bytes();
    census_.sealed += tally.sealed();
    census_.unsealing += tally.unsealing();
    const auto at = std::chrono::steady_clock::now() + std::chrono::milliseconds(tally.wait_ms());
    census_.changeable_at = std::max(census_.changeable_at, at);
  }

  void report(const std::filesystem::path& path, const Error& error) {
    ++census_.failed;
    watcher_.failure(path.string(), error);
  }

  pb::SealWish wish_;
  SealWatcher watcher_;
  dev_t device_;
  SealCensus census_;
};

}  // namespace

Result<SealCensus> walk_seals(const std::string& path, const pb::SealWish& wish,
                              const SealWatcher& watcher) {
  const Descriptor fd(::open(path.c_str(), open_flags));
  struct stat found{};
  if (!fd || ::fstat(fd.get(), &found) != 0) return fail(errno);
  WEFT_TRY(mount_info_of(path));
  // The mount cannot tell that it is reached through a read-only bind.
  struct statvfs volume{};
  if (::fstatvfs(fd.get(), &volume) != 0) return fail(errno);
  if ((volume.f_flag & ST_RDONLY) != 0 && wish.action() != pb::SealWish::COUNT) return fail(EROFS);

  Walk walk(wish, watcher, found.st_dev);
  WEFT_TRY(walk.directory(fd.get(), path, 0));
  return walk.census();
}

}  // namespace weft
