#pragma once

#include "common/config/config.h"
#include "tools/cluster/cache_folder.h"
#include "tools/host/daemon.h"

// A mount's process. Paths come from resolve_path.
namespace weft {

// The folder's own mount point, which `weft up` and `weft down` look after.
Result<std::string> own_mount_path(const Config& config);

// Continues that mount's process if it is stopped, since any look at the mount would wait for it.
void resume_own_mount(const Config& config);

struct MountWish {
  std::optional<std::string> key;  // Its file.
  std::string subdir;
  bool read_only = false;
  std::optional<std::string> metrics;  // Where it listens for Prometheus.
  std::optional<CacheWish> cache;
};

// Serves the mount in this process, until it is unmounted or a signal comes.
Status serve_mount(Daemon& daemon, const Config& config, const std::string& path,
                   const MountWish& wish);

// Does that in the background, and returns once the mount answers.
Status start_mount(const Config& config, const std::string& path,
                   const std::optional<std::string>& log = std::nullopt,
                   const MountWish& wish = {});

}  // namespace weft
