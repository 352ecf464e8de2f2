#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/config/config.h"
#include "tools/host/presence.h"

// Where a cluster's processes keep their things, as seen from its config.
namespace weft {

inline constexpr const char* config_name = "cluster.toml";
inline constexpr const char* mount_name = "mnt";
inline constexpr const char* logs_name = "logs";

// Where a host of a cluster has the config, and where the systemd units read it.
inline constexpr const char* machine_config = "/etc/weft/cluster.toml";
bool is_machine_config(const std::string& path);

// The given one, else that of WEFT_CLUSTER, else the machine's.
Result<std::string> config_path(std::optional<std::string> given);

std::string new_cluster_id();

// From a config's path, or that of the folder that holds it.
Result<Config> load_cluster(const std::string& path);

// A path in the folder that holds the config.
std::string beside(const Config& config, std::string_view name);

// For the log of that name: beside the config if we may write there, else with the user's others.
std::string log_path(const Config& config, std::string_view name);

// The local members of etcd are services too, though no parties to the protocol.
inline constexpr Role etcd_role{0xFF};

// Such as "etcd", and "etcd 2".
const char* role_name(NodeId service);
std::string service_name(NodeId service);

struct Service {
  NodeId node{};
  std::string cluster;
  std::string host;
  std::string listen;
  std::vector<std::string> dirs;
  std::vector<Presence> presences;  // One in each dir.
  std::string metrics;
  Config::Etcd etcd;  // For asking a member of it.

  [[nodiscard]] bool may_run_here() const;

  // The one dir that stands for the service in reports.
  [[nodiscard]] std::string home() const;

  // For its own process, which keeps the locks. It makes the dirs if need be, once it
  // has found no other data in any.
  [[nodiscard]] Result<std::vector<Descriptor>> take_dirs() const;

  // Its process, if it runs on this machine.
  [[nodiscard]] Result<std::optional<Process>> process() const { return presences[0].holder(); }
};

// The coordinators, the shards, the storage servers, and then the local members of etcd.
std::vector<Service> services_of(const Config& config);
Result<Service> find_service(const Config& config, NodeId id);

// Of the process that serves the folder's own mount.
Presence mount_presence(const Config& config);

// Waits for its turn among the commands that start and stop this folder's cluster.
Result<Descriptor> lock_folder(const std::string& dir);

}  // namespace weft
