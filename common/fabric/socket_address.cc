#include "common/fabric/socket_address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <memory>

#include "common/runtime/descriptor.h"

namespace weft {
namespace {

bool is_ip(int family) { return family == AF_INET || family == AF_INET6; }
size_t size_of(int family) {
  return family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

Result<std::pair<std::string, std::string>> split_host_and_port(std::string_view name) {
  const size_t colon = name.rfind(':');
  std::string_view host = name.substr(0, colon);
  const std::string_view port = colon == std::string_view::npos ? "" : name.substr(colon + 1);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);

  uint16_t number = 0;
  const auto [end, error] = std::from_chars(port.begin(), port.end(), number);
  if (host.empty() || (!bracketed && host.contains(':')) || error != std::errc{} ||
      end != port.end()) {
    return fail(EINVAL, R"("{}" is not host:port or [IPv6 address]:port, with a port up to 65535)",
                name);
  }
  return std::pair{std::string(host), std::string(port)};
}

std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> list_interfaces() {
  ifaddrs* list = nullptr;
  return {::getifaddrs(&list) == 0 ? list : nullptr, &::freeifaddrs};
}

}  // namespace

SocketAddress::SocketAddress(const sockaddr& address) {
  std::memcpy(&storage_, &address, size_of(address.sa_family));
}

Result<SocketAddress> SocketAddress::resolve(std::string_view name, int family) {
  WEFT_ASSIGN(const auto parts, split_host_and_port(name));
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_family = family, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int code = ::getaddrinfo(parts.first.c_str(), parts.second.c_str(), &hints, &list)) {
    const char* wanted = family == AF_INET ? " to an IPv4 address" : " to an IPv6 address";
    return fail(EHOSTUNREACH, R"(cannot resolve the host "{}"{}: {})", parts.first,
                family == AF_UNSPEC ? "" : wanted, ::gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(list, &::freeaddrinfo);
  for (const addrinfo* found = list; found != nullptr; found = found->ai_next) {
    if (found->ai_family == AF_INET) return SocketAddress(*found->ai_addr);
  }
  return SocketAddress(*list->ai_addr);
}

Result<SocketAddress> SocketAddress::from_bytes(std::string_view bytes) {
  SocketAddress address;
  bytes.copy(reinterpret_cast<char*>(&address.storage_), sizeof address.storage_);
  if (!is_ip(address.family()) || bytes.size() != size_of(address.family())) {
    return fail(EINVAL, "an invalid address of {} bytes", bytes.size());
  }
  return address;
}

std::vector<SocketAddress> SocketAddress::of_interfaces() {
  const auto list = list_interfaces();
  std::vector<SocketAddress> addresses;
  for (const ifaddrs* found = list.get(); found != nullptr; found = found->ifa_next) {
    if (found->ifa_addr == nullptr || !is_ip(found->ifa_addr->sa_family)) continue;
    const SocketAddress address(*found->ifa_addr);
    const bool scoped =
        address.family() == AF_INET6 && address.as<sockaddr_in6>().sin6_scope_id != 0;
    if ((found->ifa_flags & IFF_RUNNING) != 0 && !address.is_loopback() && !scoped) {
      addresses.push_back(address);
    }
  }
  std::ranges::sort(addresses, {}, &SocketAddress::bytes);  // They start with the family.
  return addresses;
}

Result<SocketAddress> SocketAddress::local_end() const {
  const std::string failure = "cannot find a route to " + text();
  const Descriptor probe(::socket(family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  SocketAddress local;
  socklen_t size = sizeof local.storage_;
  if (!probe || ::connect(probe.get(), &as<sockaddr>(), size_of(family())) != 0 ||
      ::getsockname(probe.get(), reinterpret_cast<sockaddr*>(&local.storage_), &size) != 0) {
    return fail_errno(failure);
  }
  return local.without_port();
}

bool SocketAddress::is_near(const SocketAddress& peer) const {
  if (peer.family() != family()) return false;
  const auto list = list_interfaces();
  for (const ifaddrs* found = list.get(); found != nullptr; found = found->ifa_next) {
    if (found->ifa_addr == nullptr || found->ifa_addr->sa_family != family() ||
        found->ifa_netmask == nullptr ||
        SocketAddress(*found->ifa_addr).host_bytes() != host_bytes()) {
      continue;
    }
    const SocketAddress netmask(*found->ifa_netmask);
    const std::string_view mask = netmask.host_bytes();
    for (size_t i = 0; i < mask.size(); ++i) {
      if (((host_bytes()[i] ^ peer.host_bytes()[i]) & mask[i]) != 0) return false;
    }
    return true;
  }
  return false;
}

std::string_view SocketAddress::host_bytes() const {
  if (family() == AF_INET) return bytes().substr(offsetof(sockaddr_in, sin_addr), sizeof(in_addr));
  return bytes().substr(offsetof(sockaddr_in6, sin6_addr), sizeof(in6_addr));
}

// Both families keep the port in the same place.
static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));

SocketAddress SocketAddress::without_port() const {
  SocketAddress address = *this;
  reinterpret_cast<sockaddr_in*>(&address.storage_)->sin_port = 0;
  return address;
}

bool SocketAddress::is_loopback() const {
  if (family() == AF_INET6) return IN6_IS_ADDR_LOOPBACK(&as<sockaddr_in6>().sin6_addr);
  return ntohl(as<sockaddr_in>().sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool SocketAddress::is_wildcard() const {
  if (family() == AF_INET6) return IN6_IS_ADDR_UNSPECIFIED(&as<sockaddr_in6>().sin6_addr);
  return as<sockaddr_in>().sin_addr.s_addr == INADDR_ANY;
}

std::string_view SocketAddress::bytes() const {
  return {reinterpret_cast<const char*>(&storage_), size_of(family())};
}

std::string SocketAddress::host() const {
  std::array<char, NI_MAXHOST> host{};
  ::getnameinfo(&as<sockaddr>(), size_of(family()), host.data(), host.size(), nullptr, 0,
                NI_NUMERICHOST);
  return host.data();
}

std::string SocketAddress::text() const {
  const uint16_t port = ntohs(as<sockaddr_in>().sin_port);
  if (family() == AF_INET6) return fmt::format("[{}]:{}", host(), port);
  return fmt::format("{}:{}", host(), port);
}

}  // namespace weft
