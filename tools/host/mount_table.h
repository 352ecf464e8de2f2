#pragma once

#include <sys/stat.h>

#include <string>
#include <vector>

#include "common/runtime/result.h"

// The mounts of this machine. Paths come from resolve_path.
namespace weft {

// It signals POLLPRI when the mounts change.
inline constexpr const char* mount_table_path = "/proc/self/mountinfo";

struct MountEntry {
  uint64_t id = 0;
  std::string device;  // As device_of gives it. The same for all mounts of one filesystem.
  std::string top;     // The filesystem's directory that is bound here. Empty for its root.
  std::string path;
  std::string type;
  std::string source;
  std::string options;  // The filesystem's.
};

std::string device_of(const struct statx& status);

// What the mount table shows as the source of a cluster's mounts.
std::string mount_source(const std::string& cluster);

inline bool is_weft(const MountEntry& mount) { return mount.type == "fuse.weft"; }

// Of those that are stacked on one path, the uppermost comes last.
Result<std::vector<MountEntry>> all_mounts();
Result<std::vector<MountEntry>> weft_mounts();

// Whether the mount's process has gone.
bool is_dead(const MountEntry& mount);

// Detaches dead Weft mounts from the path, busy or not. Says whether a live mount of this cluster
// is there, and fails if one of another cluster is.
Result<bool> clear_dead_mounts(const std::string& path, const std::string& cluster);

// Fails, and changes nothing, if the mount is busy.
Status unmount(const std::string& path);

}  // namespace weft
