#include "tools/checkpoint/commit.h"

#include <thread>

#include "tools/paths/control.h"

namespace weft::checkpoint {
namespace {

constexpr int max_depth = 64;
constexpr Duration writer_interval = 100ms;

// What a staging directory holds, on its way to a manifest.
class Staging {
 public:
  explicit Staging(Directory directory) : directory_(std::move(directory)) {}

  [[nodiscard]] const Directory& directory() const { return directory_; }
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

  // Finds every file closed, before any is read.
  Status survey(Duration patience) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    Status closed = survey_once();
    while (closed.failed_with(ETXTBSY) && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(writer_interval);
      closed = survey_once();
    }
    return closed;
  }

  Status sync_and_read(const Watcher& watch) {
    return in_parallel(entries_.size(), [&](size_t index) -> Status {
      Entry& entry = entries_[index];
      if (entry.is_directory) {
        WEFT_ASSIGN(const Directory below, directory_.enter(entry.path));
        return below.sync();
      }
      WEFT_ASSIGN(const Descriptor file, directory_.open_file(entry.path));
      if (::fsync(file.get()) != 0) {
        return fail_errno("cannot sync " + directory_.path_of(entry.path));
      }
      WEFT_ASSIGN(entry.checksum, directory_.checksum(entry.path, entry.size, watch));
      return {};
    });
  }

  // Whoever wrote since the survey still has the file open, or has changed its ctime.
  Status check_unchanged() const {
    WEFT_ASSIGN(std::vector<Entry> now, list());
    const auto [ours, theirs] =
        std::ranges::mismatch(entries_, now, {}, &Entry::path, &Entry::path);
    if (theirs != now.end() && (ours == entries_.end() || theirs->path < ours->path)) {
      return changed(*theirs);
    }
    if (ours != entries_.end()) return changed(*ours);
    return in_parallel(now.size(), [&](size_t index) -> Status {
      Entry& entry = now[index];
      WEFT_ASSIGN(const uint64_t ctime_ns, observe(entry));
      entry.checksum = entries_[index].checksum;
      if (entry != entries_[index] || ctime_ns != ctimes_ns_[index]) return changed(entry);
      return {};
    });
  }

 private:
  [[nodiscard]] Failure changed(const Entry& entry) const {
    return fail(EBUSY, "{} changed during the commit", directory_.path_of(entry.path));
  }

  Status survey_once() {
    WEFT_ASSIGN(entries_, list());
    if (std::ranges::all_of(entries_, &Entry::is_directory)) {
      return fail(ENODATA, "{} holds no file", directory_.path());
    }
    ctimes_ns_.resize(entries_.size());
    return in_parallel(entries_.size(), [this](size_t index) -> Status {
      WEFT_ASSIGN(ctimes_ns_[index], observe(entries_[index]));
      return {};
    });
  }

  // Fills in what a closed file is like, and gives its ctime.
  Result<uint64_t> observe(Entry& entry) const {
    if (entry.is_directory) return 0;
    const std::string path = directory_.path_of(entry.path);
    WEFT_ASSIGN(const Descriptor file, directory_.open_file(entry.path));
    if (const Status closed = check_closed(file.get()); !closed) {
      return fail(closed.error().code, "{}: {}", path, closed.error().message());
    }
    struct stat found{};
    if (::fstat(file.get(), &found) != 0) return fail_errno(path);
    entry.inode = found.st_ino;
    entry.size = found.st_size;
    entry.mtime_ns = nanoseconds_of(found.st_mtim);
    return nanoseconds_of(found.st_ctim);
  }

  Result<std::vector<Entry>> list() const {
    std::vector<Entry> found;
    WEFT_TRY(list_below(directory_, "", 0, found));
    std::ranges::sort(found, {}, &Entry::path);
    return found;
  }

  Status list_below(const Directory& parent, const std::string& prefix, int depth,
                    std::vector<Entry>& found) const {
    if (depth > max_depth) {
      return fail(E2BIG, "{} is more than {} levels deep", parent.path(), max_depth);
    }
    WEFT_ASSIGN(const std::vector<std::string> names, parent.names());
    for (const std::string& name : names) {
      // An earlier attempt may have left these.
      if (depth == 0 && (name == manifest_name || name == Directory::draft_of(manifest_name))) {
        continue;
      }
      WEFT_ASSIGN(const struct stat status, parent.status(name));
      const bool is_directory = S_ISDIR(status.st_mode);
      if (!is_directory && !S_ISREG(status.st_mode)) {
        return fail(EINVAL, "{} is {}; a checkpoint holds only regular files and directories",
                    parent.path_of(name), S_ISLNK(status.st_mode) ? "a symlink" : "a special file");
      }
      if (status.st_dev != directory_.device()) {
        return fail(EXDEV, "{} is on another mount", parent.path_of(name));
      }
      if (found.size() == max_entries) {
        return fail(E2BIG, "{} has more than {} names", directory_.path(), max_entries);
      }
      found.push_back(
          {.path = prefix + name, .is_directory = is_directory, .inode = status.st_ino});
      if (!is_directory) continue;
      WEFT_ASSIGN(const Directory below, parent.enter(name));
      WEFT_TRY(list_below(below, prefix + name + "/", depth + 1, found));
    }
    return {};
  }

  Directory directory_;
  std::vector<Entry> entries_;
  std::vector<uint64_t> ctimes_ns_;  // Of each entry.
};

// The count is raised after the rename, so that a kill skips no number, and with it no archiving.
// If a kill came between the two, the last step knows better.
Result<uint64_t> next_number(const Run& run) {
  WEFT_ASSIGN(uint64_t count, run.commit_count());
  WEFT_ASSIGN(const std::vector<uint64_t> steps, run.steps());
  if (!steps.empty()) {
    const Result<Checkpoint> last = run.find(steps.back());
    if (last && !last->is_copy()) count = std::max(count, last->manifest.number);
  }
  return count + 1;
}

// Leaves the commit lock in `turn`, if it gets so far.
Result<Manifest> publish(const Run& run, const CommitRequest& request, const Watcher& watch,
                         Descriptor& turn) {
  WEFT_ASSIGN(Directory directory, run.directory().enter(request.staging));
  Staging staging(std::move(directory));
  WEFT_TRY(run.check_free(request.step));
  WEFT_TRY(staging.survey(request.patience));
  WEFT_TRY(staging.sync_and_read(watch));

  WEFT_ASSIGN(turn, run.lock_for_commit());
  // If another commit has published our directory, its manifest is no longer ours to replace.
  const auto check_in_place = [&]() -> Status {
    WEFT_ASSIGN(const struct stat named, run.directory().status(request.staging));
    if (named.st_ino == staging.directory().inode()) return {};
    return fail(EBUSY, "{} was replaced during the commit", staging.directory().path());
  };
  WEFT_TRY(check_in_place());
  WEFT_TRY(run.check_free(request.step));
  WEFT_ASSIGN(const uint64_t number, next_number(run));
  Manifest manifest{.step = request.step,
                    .number = number,
                    .unix_seconds = static_cast<uint64_t>(std::time(nullptr)),
                    .inode = staging.directory().inode(),
                    .staging = request.staging,
                    .entries = staging.entries()};
  const std::string text = encode(manifest);
  if (text.size() > max_manifest_size) {
    return fail(E2BIG, "the manifest would have more than {} bytes", max_manifest_size);
  }
  WEFT_TRY(staging.directory().replace(manifest_name, text));
  if (const Status same = staging.check_unchanged(); !same) {
    std::ignore = staging.directory().remove(manifest_name);
    return fail(same.error());
  }
  WEFT_TRY(check_in_place());
  WEFT_TRY(run.directory().move(request.staging, run.directory(), name_of_step(request.step)));
  return manifest;
}

// If the staging directory is gone because it has become the step.
std::optional<Manifest> published_before(const Run& run, const CommitRequest& request,
                                         const Watcher& watch) {
  if (!run.directory().status(request.staging).failed_with(ENOENT)) return std::nullopt;
  Result<Checkpoint> found = run.find_whole(request.step, Depth::quick, watch);
  if (!found || found->is_copy() || found->manifest.staging != request.staging) return std::nullopt;
  return std::move(found->manifest);
}

}  // namespace

Result<Commit> commit(const Run& run, const CommitRequest& request, const Watcher& watch) {
  if (step_named(request.staging)) {
    return fail(EINVAL, "{} is named as a step; a staging directory needs another name",
                run.directory().path_of(request.staging));
  }
  WEFT_TRY(mount_info_of(run.directory().path()));
  Descriptor turn;
  Result<Manifest> manifest = publish(run, request, watch, turn);
  const bool repeated = !manifest;
  if (repeated) {
    std::optional<Manifest> earlier = published_before(run, request, watch);
    if (!earlier) return fail(manifest.error());
    manifest = *std::move(earlier);
  }
  WEFT_TRY(run.directory().sync());

  if (!turn) {
    WEFT_ASSIGN(turn, run.lock_for_commit());
  }
  // The step is published. If it cannot be counted now, the next commit counts it.
  if (const Result<uint64_t> count = run.commit_count(); count && *count < manifest->number) {
    std::ignore = run.set_commit_count(manifest->number);
  }
  return Commit{.manifest = *std::move(manifest), .repeated = repeated};
}

}  // namespace weft::checkpoint
