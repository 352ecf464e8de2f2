#include "tools/paths/warmer.h"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>

#include "common/runtime/descriptor.h"
#include "common/runtime/units.h"
#include "tools/paths/control.h"

namespace weft {
namespace {

constexpr uint64_t part_size = 4 * mib;
constexpr size_t max_waiting_parts = 256;

// Each part opens the file anew, so that the kernel checks permission and few are open at once.
Result<pb::WarmProgress> warm_part(const std::string& path, uint64_t offset, uint64_t since) {
  const Descriptor fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
  if (!fd) return fail(errno);
  pb::WarmStep step;
  step.set_offset(offset);
  step.set_length(part_size);
  step.set_since(since);
  return step_warming(fd.get(), step);
}

}  // namespace

Warmer::Warmer(size_t jobs, Watcher watcher) : watcher_(std::move(watcher)) {
  while (workers_.size() < jobs) workers_.emplace_back(&Warmer::work, this);
}

void Warmer::add(const std::string& path, const std::string& origin) {
  const auto visit = [&]() -> Status {
    struct stat found{};
    if (::stat(path.c_str(), &found) != 0) return fail(errno);
    WEFT_TRY(start_on(path, found.st_dev));
    if (S_ISDIR(found.st_mode)) return add_tree(path, origin, found.st_dev);
    if (!S_ISREG(found.st_mode)) return fail(EINVAL, "it is not a regular file");
    add_file(path, origin, found);
    return {};
  };
  if (const Status added = visit(); !added) note_failure(origin + path, added.error());
}

Result<uint64_t> Warmer::start_on(const std::string& path, dev_t device) {
  if (const auto known = starts_.find(device); known != starts_.end()) return known->second;
  const Result<pb::MountInfo> info = mount_info_of(path);
  if (info.failed_with(EOPNOTSUPP)) return fail(EOPNOTSUPP, "it is not on a Weft mount");
  WEFT_TRY(info);
  if (info->cache_dir().empty()) {
    return fail(ENODEV, R"(its mount has no cache; give "weft mount" --cache and --cache-size)");
  }
  WEFT_ASSIGN(const pb::MountStats stats, mount_stats_of(path));
  if (!stats.has_cache()) return fail(ENODEV, "its mount has no cache: {}", info->cache_trouble());
  return starts_[device] = stats.cache().clock();
}

// It enters no other mount and no link to a directory, and passes over what is removed meanwhile.
Status Warmer::add_tree(const std::string& path, const std::string& origin, dev_t device) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator next(path, error), end; !error && next != end;
       next.increment(error)) {
    names.push_back(next->path().filename());
  }
  if (error) return fail(error.value());
  std::ranges::sort(names);

  for (const std::string& name : names) {
    if (given_up()) break;
    const std::string below = std::filesystem::path(path) / name;
    struct stat found{};
    Status added;
    if (::lstat(below.c_str(), &found) != 0) {
      added = fail(errno);
    } else if (S_ISDIR(found.st_mode)) {
      if (found.st_dev == device) added = add_tree(below, origin, device);
    } else if (!S_ISLNK(found.st_mode) || ::stat(below.c_str(), &found) == 0) {
      if (S_ISREG(found.st_mode) && found.st_dev == device) add_file(below, origin, found);
    }
    if (!added && !added.failed_with(ENOENT)) note_failure(origin + below, added.error());
  }
  return {};
}

void Warmer::add_file(const std::string& path, const std::string& origin,
                      const struct stat& found) {
  std::unique_lock lock(mutex_);
  const auto file = std::make_shared<File>(path, origin, tally_.files++, starts_.at(found.st_dev));
  for (uint64_t offset = 0; std::cmp_less(offset, found.st_size); offset += part_size) {
    room_.wait(lock, [this] { return parts_.size() < max_waiting_parts; });
    if (given_up_ || file->failed) return;
    parts_.push_back({.file = file, .offset = offset});
    work_.notify_one();
  }
}

void Warmer::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    work_.wait(lock, [this] { return finishing_ || !parts_.empty(); });
    if (parts_.empty()) return;
    const Part part = std::move(parts_.front());
    parts_.pop_front();
    room_.notify_one();
    if (given_up_ || part.file->failed) continue;

    lock.unlock();
    const auto result = warm_part(part.file->path, part.offset, part.file->since);
    lock.lock();
    record(*part.file, result);
  }
}

void Warmer::record(File& file, const Result<pb::WarmProgress>& result) {
  if (!result) {
    if (!std::exchange(file.failed, true)) complain(file.origin + file.path, result.error());
    return;
  }
  tally_.fetched_bytes += result->fetched_bytes();
  tally_.present_bytes += result->present_bytes();
  tally_.left_out_bytes += result->left_out_bytes();
  if (result->left_out_bytes() > 0 && !std::exchange(file.left_out, true)) {
    ++tally_.left_out_files;
    if (file.number < first_left_out_) tally_.first_left_out = file.path;
    first_left_out_ = std::min(first_left_out_, file.number);
  }
  watcher_.progress(tally_);
}

void Warmer::note_failure(const std::string& what, const Error& error) {
  const std::scoped_lock lock(mutex_);
  complain(what, error);
}

void Warmer::complain(const std::string& what, const Error& error) {
  if (given_up_) return;
  ++tally_.failed;
  given_up_ = error.code == ENODEV || error.code == ENOTCONN;
  watcher_.failure(what, error);
}

bool Warmer::given_up() {
  const std::scoped_lock lock(mutex_);
  return given_up_;
}

Warmer::Tally Warmer::finish() {
  {
    const std::scoped_lock lock(mutex_);
    finishing_ = true;
  }
  work_.notify_all();
  for (std::thread& worker : std::exchange(workers_, {})) worker.join();
  return tally_;
}

}  // namespace weft
