#pragma once

#include "common/config/config.h"
#include "common/config/section.h"

namespace weft {

// Reads the coordinators, etcd and the servers into a config that has its path.
Status read_services(const Section& root, Config& config);

Status check_label(const Section& section, std::string_view key, std::string_view label);

}  // namespace weft
