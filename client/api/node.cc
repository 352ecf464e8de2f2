#include "client/api/node.h"

#include "common/cluster/coordinators.h"
#include "common/fabric/fabric_transport.h"

namespace weft::api {

Result<std::unique_ptr<Node>> Node::open(EventLoop& loop, const Contact& contact) {
  const std::scoped_lock lock(fabric_mutex);
  WEFT_ASSIGN(auto transport, open_fabric(loop, {.provider = contact.provider,
                                                 .toward = contact.coordinators.front(),
                                                 .gpu_memory = true}));
  WEFT_ASSIGN(const auto coordinators, resolve_all(*transport, contact.coordinators));
  std::unique_ptr<Node> node(new Node(loop));
  node->transport_ = std::move(transport);
  const LocalNode self{
      .cluster = contact.cluster, .id = node_id(Role::client, random_u64()), .key = contact.key};
  node->endpoint_.emplace(*node->transport_, self, contact.deadline);
  node->view_.emplace(*node->endpoint_, coordinators);
  return node;
}

void Node::hang_up() {
  loop_.reactor().destroy_tasks();
  transport_->close();
  view_.reset();
  endpoint_.reset();
}

Node::~Node() {
  hang_up();
  const std::scoped_lock lock(fabric_mutex);
  transport_.reset();
}

}  // namespace weft::api
