#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "client/fuse/notifier.h"
#include "common/proto/inode.pb.h"

namespace weft::fuse {

// Where the kernel has each directory that it knows, and until when it may go there without asking.
// Nothing here waits for a kernel lock longer than that.
class KernelPlaces : Pinned {
 public:
  static constexpr Duration timeout = 250ms;

  using Place = std::pair<InodeId, std::string>;  // A parent and a name.

  explicit KernelPlaces(Notifier& notifier) : notifier_(notifier) {}

  // For every entry that the kernel is given: a directory, or anything else.
  void found_directory(const Place& place, InodeId directory, Duration lent_for);
  void found_other(const Place& place) { directories_at_.erase(place); }
  void forget(InodeId inode, uint64_t lookups);

  // The kernel does not say that a directory is somebody's working directory, so no hold keeps a
  // removed one. What it was last shown stands in: an inode without links, if it knows the
  // directory.
  void note_shown(const pb::Inode& directory, const pb::Time& mtime);
  [[nodiscard]] std::optional<pb::Inode> remains_of(InodeId directory) const;

  // Appends the path from the mount's top, which is itself "". False if the kernel has no such
  // directory, or the path is longer than any that a program could use.
  bool append_path(InodeId directory, std::string& path) const;

  // Before a directory is found at a place that another node has moved it to.
  Task<> clear_old_place(InodeId directory, Place place);

  // The kernel moves its own entries after our renames, with the timeouts that they had.
  void renamed(const Place& from, const Place& to, bool exchange);
  [[nodiscard]] std::optional<InodeId> lent_at(const Place& place) const;

  // Both return once the kernel would ask again.
  Task<> take_back(InodeId directory);
  Task<> take_back_all() const;

  // The kernel moves an entry that is in use only if its lock for renames between directories is
  // free, and otherwise gives ESTALE. So the lookup of a moved directory waits for such a rename.
  Task<Status> crossing_directories(Task<Status> rename);
  Task<> await_rename_lock(InodeId directory);

 private:
  struct Directory {
    Place place;
    Instant lent_at;
    Instant lent_until;
    Instant found_moved_at;  // Under another parent than the kernel had.
    uint64_t lookups = 0;
    uint32_t mode = 0;  // These four as they were last shown.
    uint32_t uid = 0;
    uint32_t gid = 0;
    int64_t mtime_s = 0;
  };

  [[nodiscard]] std::optional<InodeId> directory_at(const Place& place) const;
  bool find_path(InodeId wanted) const;
  void settle(std::optional<InodeId> directory, const Place& place);

  Notifier& notifier_;
  int crossing_renames_ = 0;
  WaitQueue rename_ended_;
  std::unordered_map<InodeId, Directory> directories_;
  std::map<Place, InodeId> directories_at_;
  Instant all_lent_until_;

  // The last that append_path() gave, until any directory moves or is forgotten.
  mutable std::optional<InodeId> named_;
  mutable std::string named_path_;
};

}  // namespace weft::fuse
