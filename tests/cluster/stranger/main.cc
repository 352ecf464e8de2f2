// A peer without a key, for test_trust.py. It sends a service of the test's own cluster hellos,
// requests and oversized messages as fast as they are taken, until its standard input closes, and
// prints how many went.
#include <netinet/in.h>
#include <poll.h>

#include <rdma/fi_errno.h>

#include "common/fabric/fabric_endpoint.h"
#include "common/fabric/socket_address.h"
#include "common/proto/storage_methods.h"
#include "common/proto/trust.pb.h"
#include "common/rpc/frame.h"
#include "common/runtime/descriptor.h"
#include "common/trust/key.h"

namespace weft {
namespace {

constexpr size_t oversize = 4 * max_message_size;
constexpr uint64_t oversize_every = 1024;
constexpr size_t window = 64;

// The fabric owns it from its send to its completion, which come in different orders.
struct Slot {
  fi_context2 context{};
  std::string bytes;
};

// The socket has this port at every address and never listens, so answers reach no other program.
Result<uint16_t> reserve_port(const Descriptor& socket) {
  sockaddr_in address{.sin_family = AF_INET};
  auto* plain = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (::bind(socket.get(), plain, size) != 0 || ::getsockname(socket.get(), plain, &size) != 0) {
    return fail_errno("cannot reserve a port");
  }
  return ntohs(address.sin_port);
}

// Each names another sender, at another loopback address.
Result<std::string> message(uint64_t number, const std::string& cluster, NodeId to, uint16_t port) {
  WEFT_ASSIGN(const SocketAddress from,
              SocketAddress::resolve(
                  fmt::format("127.77.{}.{}:{}", (number >> 8) % 256, number % 256, port)));
  Frame frame{.header = {.sender = raw(node_id(Role::client, number)), .channel = number},
              .address = from.bytes()};
  pb::Hello hello;
  hello.set_oldest_protocol(protocol_version);
  hello.set_newest_protocol(protocol_version);
  hello.set_cluster(cluster);
  hello.set_from_node(frame.header.sender);
  hello.set_to_node(raw(to));
  pb::WriteRequest write;
  write.set_length(mib);
  write.mutable_buffer()->set_key(number);

  frame.header.kind = number % 2 == 0 ? FrameKind::hello : FrameKind::request;
  frame.header.method = method::write.id;
  const std::string body = number % 2 == 0 ? hello.SerializeAsString() : write.SerializeAsString();
  frame.body = body;
  seal(frame, handshake_secret(Key().secret()));
  std::string bytes = std::string(bytes_of(frame.header)).append(frame.address).append(body);
  if (number % oversize_every == oversize_every - 1) bytes.resize(oversize);
  return bytes;
}

bool input_is_open() {
  pollfd input{.fd = 0, .events = POLLIN, .revents = 0};
  return ::poll(&input, 1, 0) == 0;
}

Result<uint64_t> pester(const std::string& cluster, NodeId to, const std::string& name) {
  SystemClock clock;
  WEFT_ASSIGN(const SocketAddress service, SocketAddress::resolve(name));
  if (!service.is_loopback()) return fail(EINVAL, "{} is not on loopback", name);
  WEFT_ASSIGN(Provider provider, find_provider("tcp", service.without_port()));
  const Descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  WEFT_ASSIGN(const uint16_t port, reserve_port(socket));
  std::vector<Slot> slots(window);
  std::vector<Slot*> idle;
  idle.reserve(window);
  for (Slot& slot : slots) idle.push_back(&slot);
  WEFT_ASSIGN(const auto endpoint,
              FabricEndpoint::open(std::move(provider), service.without_port(), clock));
  fi_addr_t peer = 0;
  if (fi_av_insert(endpoint->addresses(), service.bytes().data(), 1, &peer, 0, nullptr) != 1) {
    return fail(EINVAL, "libfabric refuses {}", name);
  }

  uint64_t sent = 0;
  while (input_is_open()) {
    fi_cq_err_entry entry{};
    const ssize_t count = fi_cq_read(endpoint->completions(), &entry, 1);
    const bool ended = count == 1 || (count == -FI_EAVAIL &&
                                      fi_cq_readerr(endpoint->completions(), &entry, 0) == 1);
    if (ended && entry.op_context != nullptr) idle.push_back(static_cast<Slot*>(entry.op_context));
    if (idle.empty()) continue;
    Slot* slot = idle.back();
    std::string& bytes = slot->bytes;
    WEFT_ASSIGN(bytes, message(sent, cluster, to, port));
    if (fi_send(endpoint->handle(), bytes.data(), bytes.size(), nullptr, peer, slot) != 0) continue;
    idle.pop_back();
    ++sent;
  }
  return sent;
}

}  // namespace
}  // namespace weft

int main(int count, char** arguments) {
  if (count != 4) {
    fmt::print(stderr, "usage: stranger CLUSTER storage|meta|coordinator ADDRESS\n");
    return 2;
  }
  using weft::Role;
  const std::string_view name = arguments[2];
  Role role = Role::coordinator;
  for (const Role other : {Role::storage, Role::meta}) {
    if (name == weft::name_of(other)) role = other;
  }
  const auto sent = weft::pester(arguments[1], weft::node_id(role, 0), arguments[3]);
  fmt::print("{}\n", sent ? std::to_string(*sent) : sent.error().message());
  return sent ? 0 : 1;
}
