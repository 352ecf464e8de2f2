// Chooses the provider and the address for a cluster on this machine alone.
#include "common/fabric/fabric_endpoint.h"
#include "common/fabric/fabric_transport.h"
#include "common/runtime/log.h"

namespace weft {

Result<FabricChoice> probe_fabric(std::string_view provider) {
  WEFT_ASSIGN(const SocketAddress loopback, SocketAddress::resolve("127.0.0.1:0"));
  const Result<Provider> fallback = find_provider(provider, loopback);
  const bool any = provider == "auto";
  if (any || !fallback) {
    SystemClock clock;
    for (const SocketAddress& local : SocketAddress::of_interfaces()) {
      auto found = find_provider(any ? "verbs" : provider, local);
      if (!found) continue;
      const auto trial = FabricEndpoint::open(*std::move(found), local, clock);
      if (trial) return FabricChoice{std::string((*trial)->provider()), local.host()};
      if (!any) return fail(trial.error());
      log::warning("not using the RDMA device at {}: {}", local.host(), trial.error().cause);
    }
  }
  if (!fallback) return fail(fallback.error());
  return FabricChoice{std::string(fallback->traits.name), loopback.host()};
}

}  // namespace weft
