#pragma once

#include <deque>
#include <list>
#include <unordered_map>

#include "common/fabric/backoff.h"
#include "common/fabric/fabric_endpoint.h"
#include "common/runtime/sync.h"

// What the transport keeps of each peer, and of each thing that it asks of the provider.
namespace weft {

struct FabricPeer;
struct TransferWait;

// The provider holds a pointer to it from its posting to its completion.
struct Operation : fi_context2 {
  enum class Kind : uint8_t { receive, send, pull, push };

  Kind kind = Kind::receive;
  bool posted = false;
  FabricPeer* peer = nullptr;
  Instant expires;  // Unless it has been posted by then.

  std::string messages;     // Of a send, end to end.
  MessageSlots::Slot slot;  // Of a receive, or of a posted send.

  iovec local{};
  void* descriptor = nullptr;
  RemoteBuffer remote;
  TransferWait* wait = nullptr;  // Null once the coroutine has been destroyed.
};

// Lives in the frame of the coroutine that awaits a pull or a push.
struct TransferWait : Pinned {
  explicit TransferWait(Operation& awaited) : operation(&awaited) { awaited.wait = this; }
  ~TransferWait() {
    if (operation != nullptr) operation->wait = nullptr;
  }

  Operation* operation;  // Null once it has ended.
  Status status;
  WaitQueue ended;
};

struct FabricPeer {
  Address address;
  fi_addr_t index = FI_ADDR_NOTAVAIL;

  std::deque<Operation*> queue;  // Not yet posted, in order.
  size_t queued_bytes = 0;
  size_t posted_sends = 0;
  size_t operations = 0;  // Queued or posted.
  bool backlogged = false;
  bool reached = false;  // The provider has taken an operation for it.
  Backoff backoff;       // Since an operation was last posted or completed.
};

// The peers that have a place in the endpoint's address table.
class FabricPeers : Pinned {
 public:
  FabricPeers(FabricEndpoint& endpoint, size_t limit) : endpoint_(endpoint), limit_(limit) {}

  // The peer stays for as long as it has operations.
  Result<FabricPeer*> find_or_add(const Address& address);

  // Drops the connection, which cancels what is posted. The next operation makes a new one.
  Status reconnect(FabricPeer& peer);

 private:
  Result<fi_addr_t> insert(const Address& address);
  Status remove(FabricPeer& peer);
  Status evict_one();

  FabricEndpoint& endpoint_;
  size_t limit_;
  std::list<FabricPeer> by_use_;  // The least recent first.
  std::unordered_map<std::string_view, std::list<FabricPeer>::iterator> by_address_;
};

}  // namespace weft
