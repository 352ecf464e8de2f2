#pragma once

#include <optional>

#include "tools/host/mount_table.h"

namespace weft::doctor {

struct SeenMount : MountEntry {
  // The directory that is bound there, as in a container. Empty for the mount's top.
  std::string top;
};

// All of this node's, or all of the cluster that the place leads to. One that is bound in several
// places comes once, where most of it shows.
Result<std::vector<SeenMount>> find_mounts(const std::optional<std::string>& place);

}  // namespace weft::doctor
