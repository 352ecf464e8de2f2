#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/cluster/cluster_view.h"
#include "common/config/settings.h"
#include "common/disk/disk.h"
#include "common/runtime/event_loop.h"

namespace weft::fuse {

struct CacheOptions {
  std::string dir;
  uint64_t size_bytes = 0;
  Disk* disk = nullptr;  // Attached, unless there is no cache.
  std::string trouble;   // Why there is none, in spite of the dir.
};

struct MountOptions {
  std::string path;
  std::string source;                     // What the mount table shows. Its type is "fuse.weft".
  std::vector<std::string> coordinators;  // For commands that find the cluster from a path.
  std::string keys;                       // Their folder, for the same commands.
  std::string subdir;                     // The mount's top, from that of its key.
  bool read_only = false;
  Settings settings;
  CacheOptions cache;
  std::vector<Sibling> carriers;     // Other reactors, for large reads and writes.
  std::string metrics;               // Where the process serves them, if it does.
  std::function<void()> on_mounted;  // Called once the mount answers.
};

// Says what to do if this machine or this user cannot mount.
Status check_fuse();

// Mounts, and serves until the path is unmounted or `stopped` ends. Then it finishes the client's
// work, leaves no mount behind, and destroys the reactor's tasks. The endpoint must have a client
// key.
Status run_mount(EventLoop& loop, ClusterView& cluster, const MountOptions& options,
                 Task<> stopped);

}  // namespace weft::fuse
