#pragma once

#include <optional>
#include <string>

#include "common/config/config.h"

// The config of a cluster on one machine. The caller holds the folder's lock.
namespace weft {

// What the user asked for. The rest is taken from the existing config, or from the defaults.
struct ClusterWish {
  std::optional<int64_t> servers;
  std::optional<int64_t> shards;
  std::optional<int64_t> targets;
  std::optional<int64_t> copies;  // Of each server.
  std::optional<std::string> provider;
  bool etcd = false;
};

// Writes the folder's config if it has none, and refuses a wish that contradicts the one it has.
Result<Config> open_or_create_config(const std::string& dir, const ClusterWish& wish);

// Adds the servers and shards that the wish has beyond the config's, in the file too.
Status grow_config(Config& config, const ClusterWish& wish);

// Whether another program listens at this "host:port".
bool address_is_taken(const std::string& address);

// Gives a coordinator a free port, in the file too.
Status move_coordinator(Config& config, uint32_t id);

}  // namespace weft
