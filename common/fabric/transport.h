#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "common/runtime/pinned.h"
#include "common/runtime/result.h"
#include "common/runtime/task.h"
#include "common/runtime/units.h"

namespace weft {

// An endpoint's address, as the provider's own opaque bytes.
using Address = std::string;

inline constexpr size_t max_address_size = 128;
inline constexpr size_t max_message_size = 64 * kib;

// What a peer needs to reach one place in our registered memory.
struct RemoteBuffer {
  uint64_t address = 0;
  uint64_t key = 0;
};

// Memory that is registered with a transport. It dies before the transport does.
class Region : Pinned {
 public:
  virtual ~Region() = default;

  [[nodiscard]] virtual RemoteBuffer remote(const char* place) const = 0;
};

// Whether peers may reach a region themselves, or it only serves our own pulls and pushes. Memory
// that peers only read may be read-only.
enum class Access : uint8_t { local, remote, remote_read };

// The seam for the network: small messages, and remote access to registered memory.
class Transport : Pinned {
 public:
  // The bytes are valid during the call only. They hold one message or several, end to end.
  using Receiver = std::function<void(std::string_view messages)>;

  virtual ~Transport() = default;

  [[nodiscard]] virtual const Address& address() const = 0;
  [[nodiscard]] virtual std::string provider() const = 0;

  // From "host:port" to an address, and back for people to read.
  [[nodiscard]] virtual Result<Address> resolve(std::string_view name) const = 0;
  [[nodiscard]] virtual std::string describe(const Address& address) const = 0;

  // Whether the peer is on the network of the interface that has this address of our machine's.
  [[nodiscard]] virtual bool is_near(const Address& /*local*/, const Address& /*peer*/) const {
    return false;
  }

  virtual void set_receiver(Receiver receiver) = 0;

  // Copies the parts into one message of at most max_message_size. A message may be lost, late or
  // reordered, and it is dropped when its peer's queue is full or its address is invalid.
  virtual void send(const Address& to, std::span<const std::string_view> parts) = 0;

  virtual Result<std::unique_ptr<Region>> register_memory(std::span<char> memory,
                                                          Access access) = 0;

  // Both end only once the provider has let go of the local memory, however long that takes: an
  // RMA cannot be cancelled. A message sent after a push has ended arrives after the pushed bytes.
  // One that the network or the peer cuts off fails with ECONNRESET.
  virtual Task<Status> pull(Address peer, RemoteBuffer from, std::span<char> into,
                            const Region& region) = 0;
  virtual Task<Status> push(Address peer, std::span<const char> from, const Region& region,
                            RemoteBuffer to) = 0;

  // Whether the bytes of a push that has ended can still be lost with their connection.
  [[nodiscard]] virtual bool may_lose_pushes() const { return false; }

  // Ends all traffic for good, once the reactor's tasks are destroyed. Only then may the memory of
  // the transfers that they left be freed.
  virtual void close() {}
};

}  // namespace weft
