#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/cli/command.h"
#include "tools/cluster/folder.h"
#include "tools/cluster/node.h"

// How a cluster is doing, from each service's own answer.
namespace weft {

inline constexpr cli::Flag cluster_flag{"--cluster", "CONFIG",
                                        "The cluster, if no PATH is given; else $WEFT_CLUSTER"};

struct ServiceState {
  enum class State : uint8_t {
    up,
    starting,     // It waits for an election, or to serve the shard that it is the primary of.
    faulty,       // It answers, but a target or its store has failed.
    unreachable,  // It runs on this machine, but gave no answer or could not be asked.
    down,
  };

  NodeId node{};
  State state = State::down;
  std::string trouble;
  bool refused = false;  // The coordinator will not have it, and `trouble` says why.
  std::string address;
  std::string metrics;  // Where Prometheus finds it, or will once it is back.
  std::string dir;
  std::optional<uint32_t> pid;
  std::optional<pb::ServiceReport> report;
};

const char* name_of(ServiceState::State state);

struct Survey {
  std::string cluster;
  std::string provider;
  std::vector<ServiceState> services;  // In order of role and id.
  ClusterMap map;                      // Empty if no coordinator answered.

  // How many groups or shards have all their copies, and how many there are.
  struct Progress {
    size_t in_sync = 0;
    size_t all = 0;
  };
  [[nodiscard]] Progress groups() const;
  [[nodiscard]] Progress shards() const;
  [[nodiscard]] bool in_sync() const;
  [[nodiscard]] bool healthy() const { return troubled() == nullptr && in_sync(); }

  // The map counts on each server that is up, and each has that map. Until then, new files and
  // directories may pass a server over.
  [[nodiscard]] bool agreed() const;

  // The first that is not up.
  [[nodiscard]] const ServiceState* troubled() const;
};

// Covers the services in the map, and the expected ones whether or not they are.
Task<Survey> survey(Node* node, std::vector<Service> expected, Duration timeout);

// Of the cluster that the operand, --cluster or WEFT_CLUSTER names.
Result<Survey> survey(const cli::Arguments& arguments);
Result<Contact> contact_named_by(const cli::Arguments& arguments);

}  // namespace weft
