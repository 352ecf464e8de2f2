#include "common/fabric/fabric_peers.h"

#include <algorithm>

namespace weft {

Result<FabricPeer*> FabricPeers::find_or_add(const Address& address) {
  if (const auto found = by_address_.find(address); found != by_address_.end()) {
    by_use_.splice(by_use_.end(), by_use_, found->second);
    return &*found->second;
  }
  // The bytes came from a peer, and the provider reads them without a length.
  WEFT_ASSIGN(const SocketAddress parsed, SocketAddress::from_bytes(address));
  if (address.size() != endpoint_.address().size()) {
    return fail(EAFNOSUPPORT, "{} is of another IP version than this node", parsed.text());
  }
  if (by_use_.size() >= limit_) WEFT_TRY(evict_one());
  WEFT_ASSIGN(const fi_addr_t index, insert(address));
  const auto peer = by_use_.insert(by_use_.end(), {.address = address, .index = index});
  by_address_.emplace(peer->address, peer);
  return &*peer;
}

Status FabricPeers::reconnect(FabricPeer& peer) {
  WEFT_TRY(remove(peer));
  WEFT_ASSIGN(peer.index, insert(peer.address));
  return {};
}

Result<fi_addr_t> FabricPeers::insert(const Address& address) {
  fi_addr_t index = FI_ADDR_NOTAVAIL;
  if (fi_av_insert(endpoint_.addresses(), address.data(), 1, &index, 0, nullptr) != 1) {
    return fail(EINVAL, "{} refuses the address {}", endpoint_.provider(),
                SocketAddress::from_bytes(address)->text());
  }
  return index;
}

Status FabricPeers::remove(FabricPeer& peer) {
  if (peer.index == FI_ADDR_NOTAVAIL) return {};
  if (const int code = fi_av_remove(endpoint_.addresses(), &peer.index, 1, 0)) {
    return fabric_failure(code, "cannot remove a peer from the address table");
  }
  peer.index = FI_ADDR_NOTAVAIL;
  return {};
}

Status FabricPeers::evict_one() {
  const auto idle = std::ranges::find_if(
      by_use_, [](const FabricPeer& peer) { return peer.operations == 0 && !peer.backlogged; });
  if (idle == by_use_.end()) return fail(EUSERS, "all {} peers are busy", limit_);
  WEFT_TRY(remove(*idle));
  by_address_.erase(idle->address);
  by_use_.erase(idle);
  return {};
}

}  // namespace weft
