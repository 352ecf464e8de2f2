#pragma once

#include <sys/socket.h>

#include <string>
#include <string_view>
#include <vector>

#include "common/runtime/result.h"

namespace weft {

// An IPv4 or IPv6 address and a port.
class SocketAddress {
 public:
  // From "host:port" or "[host]:port". Of a name's addresses, IPv4 ones come first.
  static Result<SocketAddress> resolve(std::string_view name, int family = AF_UNSPEC);

  // From a sockaddr_in or a sockaddr_in6.
  static Result<SocketAddress> from_bytes(std::string_view bytes);

  // Those of the interfaces that are up, but for loopback and link-local ones. IPv4 comes first.
  static std::vector<SocketAddress> of_interfaces();

  // The local address that packets to this one would leave from, with port 0. It sends nothing.
  [[nodiscard]] Result<SocketAddress> local_end() const;

  // Whether the peer is in the subnet that an interface has with this address.
  [[nodiscard]] bool is_near(const SocketAddress& peer) const;

  [[nodiscard]] SocketAddress without_port() const;
  [[nodiscard]] int family() const { return storage_.ss_family; }
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] bool is_wildcard() const;
  [[nodiscard]] std::string_view bytes() const;
  [[nodiscard]] std::string host() const;
  [[nodiscard]] std::string text() const;

 private:
  SocketAddress() = default;
  explicit SocketAddress(const sockaddr& address);

  [[nodiscard]] std::string_view host_bytes() const;

  template <class Form>
  [[nodiscard]] const Form& as() const {
    return *reinterpret_cast<const Form*>(&storage_);
  }

  sockaddr_storage storage_{};
};

}  // namespace weft
