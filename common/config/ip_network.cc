#include "common/config/ip_network.h"

#include <arpa/inet.h>

#include <array>
#include <climits>

#include "common/config/quantity.h"

namespace weft {

std::string ip_bytes(std::string_view host) {
  const std::string text(host);
  std::array<char, sizeof(in6_addr)> bytes{};
  if (::inet_pton(AF_INET, text.c_str(), bytes.data()) == 1) return {bytes.data(), sizeof(in_addr)};
  if (::inet_pton(AF_INET6, text.c_str(), bytes.data()) == 1) return {bytes.data(), bytes.size()};
  return "";
}

Result<IpNetwork> IpNetwork::parse(std::string_view text) {
  const size_t slash = text.find('/');
  IpNetwork network;
  network.bytes_ = ip_bytes(text.substr(0, slash));
  if (network.bytes_.empty() || slash == std::string_view::npos || text.contains('\0')) {
    return fail(EINVAL, R"("{}" is not a network, such as "10.1.0.0/16" or "fd00:1::/64")", text);
  }
  const auto bits = parse_integer(text.substr(slash + 1), 0, std::ssize(network.bytes_) * CHAR_BIT);
  if (!bits) return fail(EINVAL, R"(in "{}", the prefix {})", text, bits.error().cause);
  network.prefix_bits_ = *bits;
  return network;
}

bool IpNetwork::contains(std::string_view host) const {
  const std::string other = ip_bytes(host);
  if (other.size() != bytes_.size()) return false;
  for (size_t bit = 0; bit < prefix_bits_; ++bit) {
    const size_t byte = bit / CHAR_BIT;
    if (((other[byte] ^ bytes_[byte]) & (0x80 >> (bit % CHAR_BIT))) != 0) return false;
  }
  return true;
}

}  // namespace weft
