#include "tools/cluster/interfaces.h"

#include <algorithm>

#include "common/config/ip_network.h"
#include "common/fabric/socket_address.h"

namespace weft {
namespace {

// Each costs a mount a thread.
constexpr size_t max_interfaces = 16;

}  // namespace

Result<Interfaces> Interfaces::of(const Config& config) {
  WEFT_ASSIGN(const auto coordinator, SocketAddress::resolve(config.coordinators.front().listen));
  WEFT_ASSIGN(const SocketAddress routed, coordinator.local_end());
  Interfaces interfaces;
  std::vector<std::string>& hosts = interfaces.hosts_;
  for (const std::string& text : config.networks) {
    WEFT_ASSIGN(const IpNetwork network, IpNetwork::parse(text));
    for (const SocketAddress& local : SocketAddress::of_interfaces()) {
      if (local.family() == routed.family() && network.contains(local.host()) &&
          std::ranges::count(hosts, local.host()) == 0 && hosts.size() < max_interfaces) {
        hosts.push_back(local.host());
      }
    }
  }
  if (hosts.empty()) hosts.push_back(routed.host());
  // The first reactor is the one that talks to the coordinator.
  std::ranges::rotate(hosts, std::ranges::find(hosts, routed.host()));
  return interfaces;
}

std::string Interfaces::place(const std::string& listen, size_t turn) const {
  HostPort address = HostPort::parse(listen).value_or(HostPort{.host = std::string(any_host)});
  if (address.host == any_host) address.host = hosts_[turn % hosts_.size()];
  return address.text();
}

bool is_local(const std::string& address) {
  const Result<SocketAddress> found = SocketAddress::resolve(address);
  if (!found) return false;
  return found->is_loopback() || std::ranges::count(SocketAddress::of_interfaces(), found->host(),
                                                    &SocketAddress::host) > 0;
}

Status check_others_can_reach(const std::string& address) {
  WEFT_ASSIGN(const HostPort named, HostPort::parse(address));
  WEFT_ASSIGN(const SocketAddress found, SocketAddress::resolve(address));
  if (!found.is_loopback() || named.host == "localhost" || !ip_bytes(named.host).empty()) return {};
  return fail(EADDRNOTAVAIL,
              "{} is {} here, which other hosts cannot reach; give it its real address in "
              "/etc/hosts",
              named.host, found.host());
}

}  // namespace weft
