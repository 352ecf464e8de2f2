#include "client/fuse/kernel_places.h"

#include <sys/stat.h>

#include <array>
#include <climits>

namespace weft::fuse {
namespace {

// The kernel counts a timeout from when it gets to the reply, and in jiffies.
constexpr Duration timeout_slack = 30ms;

// The old parent may be locked by the very call that is looking the directory up.
constexpr Duration clear_timeout = 100ms;

// After an ESTALE the kernel looks a path up once more, by which time we have noted the new place.
constexpr Duration second_try_time = 1s;

Task<> wake_on_success(Task<bool> notification, std::shared_ptr<WaitQueue> done, bool on_failure) {
  co_await yield();  // Until the caller waits.
  if (co_await notification || on_failure) done->wake_all();
}

}  // namespace

std::optional<InodeId> KernelPlaces::directory_at(const Place& place) const {
  const auto found = directories_at_.find(place);
  return found == directories_at_.end() ? std::nullopt : std::optional(found->second);
}

void KernelPlaces::settle(std::optional<InodeId> directory, const Place& place) {
  if (!directory) {
    directories_at_.erase(place);
    return;
  }
  Place& known = directories_[*directory].place;
  if (known != place) {
    if (directory_at(known) == directory) directories_at_.erase(known);
    known = place;
    named_.reset();
  }
  directories_at_[place] = *directory;
}

void KernelPlaces::found_directory(const Place& place, InodeId directory, Duration lent_for) {
  settle(directory, place);
  Directory& known = directories_[directory];
  // A first lookup holds the parent's lock until the entry is there; a later one holds none.
  if (known.lookups++ > 0) known.lent_at = now();
  if (lent_for > 0s) known.lent_until = now() + lent_for + timeout_slack;
  all_lent_until_ = std::max(all_lent_until_, known.lent_until);
}

void KernelPlaces::forget(InodeId inode, uint64_t lookups) {
  const auto found = directories_.find(inode);
  if (found == directories_.end()) return;
  Directory& known = found->second;
  known.lookups -= std::min(lookups, known.lookups);
  if (known.lookups > 0) return;
  if (directory_at(known.place) == inode) directories_at_.erase(known.place);
  directories_.erase(found);
  named_.reset();
}

void KernelPlaces::note_shown(const pb::Inode& directory, const pb::Time& mtime) {
  const auto found = directories_.find(InodeId{directory.id()});
  if (found == directories_.end()) return;
  Directory& known = found->second;
  known.mode = directory.mode();
  known.uid = directory.uid();
  known.gid = directory.gid();
  known.mtime_s = mtime.seconds();
}

std::optional<pb::Inode> KernelPlaces::remains_of(InodeId directory) const {
  const auto found = directories_.find(directory);
  if (found == directories_.end() || !S_ISDIR(found->second.mode)) return std::nullopt;
  const Directory& known = found->second;
  pb::Inode inode;
  inode.set_id(raw(directory));
  inode.set_parent(raw(known.place.first));
  inode.set_mode(known.mode);
  inode.set_uid(known.uid);
  inode.set_gid(known.gid);
  inode.mutable_mtime()->set_seconds(known.mtime_s);
  *inode.mutable_atime() = *inode.mutable_ctime() = inode.mtime();
  return inode;
}

bool KernelPlaces::append_path(InodeId directory, std::string& path) const {
  if (named_ != directory && !find_path(directory)) return false;
  path += named_path_;
  return true;
}

// The names come last first, so they are gathered backwards. The bound also ends a circle, which
// renames on other nodes can make of what we know.
bool KernelPlaces::find_path(InodeId wanted) const {
  std::array<char, PATH_MAX> bytes;  // NOLINT(*-member-init)
  size_t start = bytes.size();
  const InodeId top = notifier_.inode_of(FUSE_ROOT_ID);
  for (InodeId directory = wanted; directory != top;) {
    const auto found = directories_.find(directory);
    if (found == directories_.end()) return false;
    const auto& [parent, name] = found->second.place;
    if (name.size() >= start) return false;
    start -= name.size() + 1;
    bytes[start] = '/';
    name.copy(bytes.data() + start + 1, name.size());
    directory = parent;
  }
  named_ = wanted;
  named_path_.assign(bytes.data() + start, bytes.size() - start);
  return true;
}

// The kernel keeps one entry for a directory, and moves it when it finds the directory elsewhere.
// During any rename it cannot, and fails the lookup with ESTALE. So the old entry has to go first.
Task<> KernelPlaces::clear_old_place(InodeId directory, Place place) {
  const auto found = directories_.find(directory);
  if (found == directories_.end()) co_return;
  const Place old = found->second.place;
  if (old.first == place.first) co_return;
  found->second.found_moved_at = now();
  if (directory_at(old) != directory) co_return;

  const auto done = std::make_shared<WaitQueue>();
  spawn(wake_on_success(notifier_.drop_entry(old.first, old.second), done, true));
  co_await done->wait_until(now() + clear_timeout);
}

void KernelPlaces::renamed(const Place& from, const Place& to, bool exchange) {
  const auto moved = directory_at(from);
  const auto exchanged = exchange ? directory_at(to) : std::nullopt;
  settle(exchanged, from);
  settle(moved, to);
}

std::optional<InodeId> KernelPlaces::lent_at(const Place& place) const {
  const auto directory = directory_at(place);
  return directory && directories_.at(*directory).lent_until > now() ? directory : std::nullopt;
}

Task<Status> KernelPlaces::crossing_directories(Task<Status> rename) {
  ++crossing_renames_;
  const Status status = co_await std::move(rename);
  --crossing_renames_;
  rename_ended_.wake_all();
  co_return status;
}

Task<> KernelPlaces::await_rename_lock(InodeId directory) {
  const auto found = directories_.find(directory);
  if (found == directories_.end() || crossing_renames_ == 0 ||
      now() > found->second.found_moved_at + second_try_time) {
    co_return;
  }
  co_await rename_ended_.wait();
  co_await sleep_for(timeout_slack);  // For its caller to get to the reply.
}

Task<> KernelPlaces::take_back(InodeId directory) {
  const auto found = directories_.find(directory);
  if (found == directories_.end() || found->second.lent_until <= now()) co_return;
  const Directory known = found->second;
  // Or the kernel could take up the last timeout that it was given after we have expired it.
  if (now() < known.lent_at + timeout_slack) co_await sleep_until(known.lent_at + timeout_slack);

  // A failure may mean that a rename of ours has just moved the entry, so the timeout decides then.
  const auto done = std::make_shared<WaitQueue>();
  spawn(
      wake_on_success(notifier_.expire_entry(known.place.first, known.place.second), done, false));
  co_await done->wait_until(known.lent_until);
}

Task<> KernelPlaces::take_back_all() const {
  if (all_lent_until_ > now()) co_await sleep_until(all_lent_until_);
}

}  // namespace weft::fuse
