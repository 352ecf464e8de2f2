#pragma once

#include <optional>

#include "tools/host/mount_table.h"

namespace weft::doctor {

// All of this node's, or all of the cluster that the place leads to. One that is bound in several
// places comes once, where most of it shows.
Result<std::vector<MountEntry>> find_mounts(const std::optional<std::string>& place);

}  // namespace weft::doctor
