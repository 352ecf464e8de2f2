#include "tools/host/mount_table.h"

#include <mntent.h>
#include <sys/mount.h>
#include <sys/xattr.h>

#include <algorithm>
#include <memory>
#include <ranges>

#include "client/fuse/control.h"
#include "tools/cli/output.h"
#include "tools/host/process.h"

namespace weft {
namespace {

// An ordinary user unmounts through libfuse's setuid program.
Status unmount_with(const std::string& path, bool lazily) {
  if (::umount2(path.c_str(), UMOUNT_NOFOLLOW | (lazily ? MNT_DETACH : 0)) == 0) return {};
  if (errno != EPERM) return fail_errno("cannot unmount " + path);
  return run_program({"fusermount3", lazily ? "-uz" : "-u", "--", path});
}

}  // namespace

std::string mount_source(const std::string& cluster) { return "weft:" + cluster; }

Result<std::vector<MountEntry>> all_mounts() {
  const std::unique_ptr<FILE, int (*)(FILE*)> table(::setmntent("/proc/self/mounts", "re"),
                                                    ::endmntent);
  if (!table) return fail_errno("cannot read /proc/self/mounts");
  std::vector<MountEntry> mounts;
  while (const mntent* entry = ::getmntent(table.get())) {
    mounts.push_back(
        {.path = entry->mnt_dir, .source = entry->mnt_fsname, .type = entry->mnt_type});
  }
  return mounts;
}

Result<std::vector<MountEntry>> weft_mounts() {
  WEFT_ASSIGN(std::vector<MountEntry> mounts, all_mounts());
  std::erase_if(mounts, [](const MountEntry& mount) { return mount.type != "fuse.weft"; });
  return mounts;
}

bool is_dead(const MountEntry& mount) {
  // No cache answers this, and it needs no server. A process that is dying aborts it.
  return ::getxattr(mount.path.c_str(), control::mount_info, nullptr, 0) < 0 &&
         (errno == ENOTCONN || errno == ECONNABORTED);
}

Result<bool> clear_dead_mounts(const std::string& path, const std::string& cluster) {
  WEFT_ASSIGN(const std::vector<MountEntry> mounts, weft_mounts());
  // Mounts can be stacked, and the table lists the uppermost last.
  for (const MountEntry& mount : std::views::reverse(mounts)) {
    if (mount.path != path) continue;
    if (is_dead(mount)) {
      WEFT_TRY(unmount_with(path, true));
    } else if (mount.source == mount_source(cluster)) {
      return true;
    } else {
      return fail(EBUSY, "another cluster ({}) is mounted at {}", mount.source, path);
    }
  }
  return false;
}

Status unmount(const std::string& path) {
  Status status = unmount_with(path, false);
  if (status) return status;
  return fail(status.error().code, R"({}; to see what uses it, run "fuser -vm {}")",
              status.error().cause, cli::shell_word(path));
}

}  // namespace weft
