#include "tools/checkpoint/run.h"

#include <sys/file.h>

#include <atomic>
#include <thread>

#include "common/config/quantity.h"
#include "common/layout/content.h"
#include "tools/host/files.h"
#include "tools/paths/control.h"
#include "tools/paths/tier.h"
#include "tools/paths/tier_place.h"

namespace weft::checkpoint {
namespace {

constexpr const char* state_name = ".weft-ckpt";
constexpr size_t max_state_size = 4 * kib;
constexpr int max_listings = 16;

// Longer than a dead node keeps its locks, with stock settings.
constexpr Duration lock_patience = 120s;
constexpr Duration lock_interval = 50ms;

std::string mark_of(uint64_t step) { return fmt::format("archived-{}", step); }

// A file that was released, or lost in a restore, keeps its size and its times.
Result<bool> has_bytes(const std::string& path) {
  const Result<pb::PathInfo> info = path_info_of(path);
  if (!info || info->inode().content() != pb::Inode::OBJECT) return true;
  return is_archived(path);
}

// An object under another of its names, such as the staging directory's, is anyone's to replace.
Result<bool> is_archived_at(const std::string& path, const std::string& url) {
  WEFT_ASSIGN(const pb::PathInfo info, path_info_of(path));
  if (url_of(info.inode().object()) != url) return false;
  return is_archived(path);
}

}  // namespace

Status Checkpoint::check(Depth depth, const Watcher& watch) const {
  // Directories are not required, since a bucket keeps no empty one.
  return in_parallel(manifest.entries.size(), [&](size_t index) {
    const Entry& entry = manifest.entries[index];
    return entry.is_directory ? Status() : check_file(entry, depth, watch);
  });
}

Status Checkpoint::check_file(const Entry& entry, Depth depth, const Watcher& watch) const {
  const Failure missing = fail(damaged, "{} is missing", entry.path);
  const Result<struct stat> found = directory.status(entry.path);
  if (!found) return is_absent(found.error()) ? missing : fail(found.error());
  if (!S_ISREG(found->st_mode)) return fail(damaged, "{} is not a regular file", entry.path);
  if (std::cmp_not_equal(found->st_size, entry.size)) {
    return fail(damaged, "{} has {} bytes, and not {}", entry.path, found->st_size, entry.size);
  }
  if (depth == Depth::quick && nanoseconds_of(found->st_mtim) == entry.mtime_ns) {
    WEFT_ASSIGN(const bool there, has_bytes(directory.path_of(entry.path)));
    if (there) return {};
    WEFT_TRY(directory.open_file(entry.path));  // One that our key may not read looks lost too.
    return fail(damaged, "the bytes of {} are neither in Weft nor in its object", entry.path);
  }

  const Result<uint64_t> sum = directory.checksum(entry.path, entry.size, watch);
  if (depth == Depth::full && sum.failed_with(EIO)) return fail(Error{damaged, sum.error().cause});
  if (!sum) return is_absent(sum.error()) ? missing : fail(sum.error());
  if (*sum != entry.checksum) return fail(damaged, "{} does not match its checksum", entry.path);
  return {};
}

bool Checkpoint::is_archived() const {
  const Result<TierPlace> place = tier_place_of(directory.path());
  const auto has_object = [&](const std::string& below) {
    return is_archived_at(directory.path_of(below), place->below(below).url()).value_or(false);
  };
  return place && has_object(manifest_name) &&
         std::ranges::all_of(manifest.entries, [&](const Entry& entry) {
           return entry.is_directory || has_object(entry.path);
         });
}

Result<bool> Checkpoint::had_object(const std::string& below) const {
  WEFT_ASSIGN(const pb::PathInfo info, path_info_of(directory.path_of(below)));
  return !info.inode().object().etag().empty();
}

Result<bool> Checkpoint::archive(const Watcher& watch) const {
  WEFT_ASSIGN(const TierPlace place, tier_place_of(directory.path()));
  std::atomic<bool> any = false;
  // The manifest has no entry.
  const auto send = [&](const std::string& below, const Entry* entry) -> Status {
    const std::string path = directory.path_of(below);
    const std::string url = place.below(below).url();
    WEFT_ASSIGN(const bool done, is_archived_at(path, url));
    if (done) return {};
    any = true;
    // Changed bytes must not replace a good object. Reading also fetches a released file, which
    // could not get a new key otherwise.
    WEFT_ASSIGN(const bool again, had_object(below));
    if (again && entry != nullptr) WEFT_TRY(check_file(*entry, Depth::full, watch));
    WEFT_TRY(archive_file(path));
    WEFT_ASSIGN(const std::string written, object_url_of(path));
    if (written != url) return fail(EMLINK, "{} is archived as {}, not as {}", below, written, url);
    if (entry != nullptr) watch(entry->size);
    return {};
  };
  WEFT_TRY(in_parallel(manifest.entries.size(), [&](size_t index) {
    const Entry& entry = manifest.entries[index];
    return entry.is_directory ? Status() : send(entry.path, &entry);
  }));
  if (any) WEFT_TRY(check(Depth::quick, watch));
  WEFT_TRY(send(manifest_name, nullptr));
  return any.load();
}

Result<Run> Run::open(const std::string& path) {
  WEFT_ASSIGN(std::string real, resolve_path(path));
  WEFT_ASSIGN(Directory directory, Directory::open(std::move(real)));
  return Run(std::move(directory));
}

std::string Run::path_of(uint64_t step) const { return directory_.path_of(name_of_step(step)); }

Result<std::vector<uint64_t>> Run::steps() const {
  WEFT_ASSIGN(const std::vector<std::string> names, directory_.names());
  std::vector<uint64_t> found;
  for (const std::string& name : names) {
    if (const auto step = step_named(name)) found.push_back(*step);
  }
  std::ranges::sort(found);
  return found;
}

Result<Checkpoint> Run::find(uint64_t step) const {
  Result<Directory> entered = directory_.enter(name_of_step(step));
  if (!entered && is_absent(entered.error())) return fail(ENOENT, "there is no such directory");
  WEFT_ASSIGN(Directory directory, std::move(entered));
  const Result<std::string> text = directory.read(manifest_name, max_manifest_size);
  if (!text)
    return is_absent(text.error()) ? fail(ENOENT, "it has no manifest") : fail(text.error());
  WEFT_ASSIGN(Manifest manifest, decode(*text));
  if (manifest.step != step) return fail(ENOENT, "it was committed as step {}", manifest.step);
  return Checkpoint{std::move(directory), std::move(manifest)};
}

Result<Checkpoint> Run::find_whole(uint64_t step, Depth depth, const Watcher& watch) const {
  WEFT_ASSIGN(Checkpoint checkpoint, find(step));
  if (const Status whole = checkpoint.check(depth, watch); !whole) {
    WEFT_TRY(find(step));  // One that was pruned meanwhile is not damaged.
    return fail(whole.error());
  }
  return checkpoint;
}

Result<Run::Latest> Run::latest(Depth depth, const Watcher& watch) const {
  WEFT_ASSIGN(std::vector<uint64_t> listed, steps());
  for (int listing = 0; listing < max_listings; ++listing) {
    Latest found;
    for (size_t left = listed.size(); left > 0 && !found.checkpoint; --left) {
      const uint64_t step = listed[left - 1];
      Result<Checkpoint> whole = find_whole(step, depth, watch);
      if (whole) {
        found.checkpoint = *std::move(whole);
      } else if (is_not_whole(whole.error())) {
        found.passed_over[step] = whole.error();
      } else {
        return fail(whole.error().code, "cannot tell whether {} is whole: {}", path_of(step),
                    whole.error().message());
      }
    }
    if (found.checkpoint && found.passed_over.empty()) return found;
    // What we passed over may have been pruned in favour of a step that we have not seen.
    WEFT_ASSIGN(std::vector<uint64_t> again, steps());
    if (again == listed) return found;
    listed = std::move(again);
  }
  return fail(EAGAIN, "the steps of {} keep changing", directory_.path());
}

Result<Directory> Run::state() const { return directory_.make_or_enter(state_name); }

Status Run::check_free(uint64_t step) const {
  const Result<struct stat> found = directory_.status(name_of_step(step));
  if (found) return fail(EEXIST, "{} exists; move it away, or take another step", path_of(step));
  if (!found.failed_with(ENOENT)) return fail(found.error());
  // In this order, since a pruning leaves the mark before it takes the step.
  const std::string mark = fmt::format("{}/{}", state_name, mark_of(step));
  const Result<struct stat> marked = directory_.status(mark);
  if (!marked) return marked.failed_with(ENOENT) ? Status() : fail(marked.error());
  return fail(EEXIST,
              "step {} was archived, and a new one would replace its objects; take another step, "
              "or allow that by removing {}",
              step, directory_.path_of(mark));
}

Status Run::mark_archived(uint64_t step) const {
  WEFT_ASSIGN(const Directory own, state());
  WEFT_TRY(own.open_file(mark_of(step), O_RDONLY | O_CREAT));
  return own.sync();
}

// On a file, since the kernel keeps a directory's locks to its own node.
Result<Descriptor> Run::lock(std::string_view purpose) const {
  WEFT_ASSIGN(const Directory own, state());
  const std::string name = fmt::format("{}.lock", purpose);
  WEFT_ASSIGN(Descriptor file, own.open_file(name, O_RDONLY | O_CREAT));
  const auto deadline = std::chrono::steady_clock::now() + lock_patience;
  while (::flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return fail_errno("cannot lock " + own.path_of(name));
    if (std::chrono::steady_clock::now() > deadline) {
      return fail(EBUSY, "another {} has held {} for {}", purpose, own.path_of(name),
                  format_duration(lock_patience));
    }
    std::this_thread::sleep_for(lock_interval);
  }
  return file;
}

// All are 0 if there is no such file.
Result<std::vector<uint64_t>> Run::read_fields(std::string_view name,
                                               const std::vector<std::string_view>& keys) const {
  const std::string below = fmt::format("{}/{}", state_name, name);
  const Result<std::string> text = directory_.read(below, max_state_size);
  std::vector<uint64_t> values(keys.size());
  if (text.failed_with(ENOENT)) return values;
  WEFT_TRY(text);
  std::string_view rest = *text;
  for (size_t i = 0; i < keys.size(); ++i) {
    const std::optional<uint64_t> value = take_field(rest, keys[i]);
    if (!value) return fail(damaged, "{} is malformed; remove it", directory_.path_of(below));
    values[i] = *value;
  }
  return values;
}

Result<Policy> Run::policy() const {
  WEFT_ASSIGN(const auto values, read_fields("policy", {"keep", "archive-every"}));
  return Policy{.keep = values[0], .archive_every = values[1]};
}

Status Run::set_policy(Policy policy) const {
  WEFT_ASSIGN(const Directory own, state());
  return own.replace("policy",
                     fmt::format("keep {}\narchive-every {}\n", policy.keep, policy.archive_every));
}

Result<uint64_t> Run::commit_count() const {
  WEFT_ASSIGN(const auto values, read_fields("commits", {"count"}));
  return values[0];
}

Status Run::set_commit_count(uint64_t count) const {
  WEFT_ASSIGN(const Directory own, state());
  return own.replace("commits", fmt::format("count {}\n", count));
}

}  // namespace weft::checkpoint
