#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "common/fabric/transport.h"
#include "common/runtime/event_loop.h"

// The transport over libfabric. The library is loaded by the first call here, which takes about
// 0.2 s and adds to the environment. Other threads may read that meanwhile, but not change it.
namespace weft {

struct FabricOptions {
  // "auto", "tcp", "verbs", or libfabric's own name for a provider. With "auto", it is RDMA where
  // the local address belongs to a usable device, and TCP elsewhere.
  std::string provider = "auto";

  // "host:port" or "[host]:port". Port 0 is any free port.
  std::string listen;

  // Used when `listen` is empty: a peer's "host:port". The route to it gives the local address.
  std::string toward;

  // Past this many, the peer that has been idle longest gives up its place in the address table.
  size_t max_peers = 32768;

  // How many the process will have with this one, since they share its locked-memory limit.
  size_t endpoints = 1;

  // The transport may be asked to register GPU memory.
  bool gpu_memory = false;
};

// The transport dies before the loop, and after the reactor's tasks and its own regions.
Result<std::unique_ptr<Transport>> open_fabric(EventLoop& loop, const FabricOptions& options);

struct FabricChoice {
  std::string provider;  // As Transport::provider() will give it.
  std::string host;      // Numeric, and without brackets.
};

// What a cluster on this machine alone should use: an RDMA device's address, or else loopback.
Result<FabricChoice> probe_fabric(std::string_view provider);

}  // namespace weft
