#pragma once

#include <string>
#include <string_view>

#include "common/runtime/result.h"

namespace weft {

// The IPv4 or IPv6 addresses that share a prefix.
class IpNetwork {
 public:
  // From "10.1.0.0/16" or "fd00:1::/64". Bits past the prefix may be set, as "ip address" has them.
  static Result<IpNetwork> parse(std::string_view text);

  // The host is numeric, and without brackets.
  [[nodiscard]] bool contains(std::string_view host) const;

 private:
  std::string bytes_;
  size_t prefix_bits_ = 0;
};

// Empty unless the host is a numeric address.
std::string ip_bytes(std::string_view host);

}  // namespace weft
