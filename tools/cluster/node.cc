#include "tools/cluster/node.h"

#include "common/cluster/coordinators.h"
#include "common/fabric/fabric_transport.h"
#include "common/trust/key_file.h"

namespace weft {
namespace {

Task<Result<Sibling>> open_sibling(ReactorThread* thread, Contact contact, NodeId id,
                                   std::string listen, size_t reactor) {
  WEFT_CO_ASSIGN(auto node, Node::open(thread->loop(), contact, id, listen, reactor));
  co_return Sibling{.thread = thread, .view = &thread->keep(std::move(node))->view()};
}

}  // namespace

Contact Contact::from(const Config& config) {
  return {.cluster = config.cluster,
          .provider = config.provider,
          .coordinators = config.coordinator_addresses(),
          .deadline = config.settings.deadline,
          .key = find_strongest_key(config.keys)};
}

Contact Contact::of_service(const Config& config) {
  Contact contact = from(config);
  contact.key = find_server_key(config.keys);
  contact.revoked_keys.insert(config.revoked_keys.begin(), config.revoked_keys.end());
  return contact;
}

Node::Node(EventLoop& loop, std::unique_ptr<Transport> transport, const LocalNode& self,
           Duration deadline, const std::vector<Address>& coordinators)
    : loop_(loop),
      coordinators_(coordinators.size()),
      transport_(std::move(transport)),
      endpoint_(*transport_, self, deadline),
      view_(endpoint_, coordinators) {}

Result<std::unique_ptr<Node>> Node::open(EventLoop& loop, const Contact& contact, NodeId id,
                                         const std::string& listen, size_t reactor) {
  WEFT_ASSIGN(const Key key, contact.key);
  WEFT_ASSIGN(auto transport, open_fabric(loop, {.provider = contact.provider,
                                                 .listen = listen,
                                                 .toward = contact.coordinators.front(),
                                                 .endpoints = reactor + 1}));
  WEFT_ASSIGN(const auto coordinators, resolve_all(*transport, contact.coordinators));
  const LocalNode self{
      .cluster = contact.cluster, .id = id, .key = key, .revoked_keys = contact.revoked_keys};
  return std::unique_ptr<Node>(
      new Node(loop, std::move(transport), self, contact.deadline, coordinators));
}

Result<std::unique_ptr<Node>> Node::open_client(EventLoop& loop, const Contact& contact) {
  return open(loop, contact, node_id(Role::client, random_u64()), "");
}

Result<std::unique_ptr<Node>> Node::open_admin(EventLoop& loop, const Contact& contact) {
  if (contact.key && contact.key->rights().level != Needs::server_key) {
    return fail(EACCES,
                "this takes the server key, and you have only {}; run it where server.key is",
                name_of(contact.key->rights().level));
  }
  return open_client(loop, contact);
}

Result<Sibling> Siblings::add(const Contact& contact, NodeId id, const std::string& listen) {
  const size_t reactor = threads_.size() + 1;
  WEFT_ASSIGN(auto started, ReactorThread::start(loop_, fmt::format("reactor {}", reactor)));
  ReactorThread* thread = threads_.emplace_back(std::move(started)).get();
  return loop_.run(
      thread->run(std::bind_front(open_sibling, thread, contact, id, listen, reactor)));
}

}  // namespace weft
