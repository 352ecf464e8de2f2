#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/config/config.h"

namespace weft {

// Directories of this machine that are to serve a cluster.
struct Enrolment {
  Role role = Role::storage;
  std::vector<std::string> dirs;  // From resolve_path.
  std::vector<std::string> pools;
  std::optional<uint32_t> shard;
  std::string listen;
  std::optional<uint16_t> metrics_port;  // Each server takes the next that its host has free.
};

// Gives the servers that hold the dirs, once the config and its file list them all. Blank dirs get
// new ids from the coordinator, and those that have served the cluster get their old ones back.
// Any other dir fails it before anything is changed. The caller holds the folder's lock.
Result<std::vector<NodeId>> enrol(Config& config, const Enrolment& wish);

}  // namespace weft
