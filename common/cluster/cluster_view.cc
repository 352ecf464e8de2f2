#include "common/cluster/cluster_view.h"

#include "common/proto/cluster_methods.h"
#include "common/runtime/reactor_thread.h"

namespace weft {
namespace {

constexpr Duration background_timeout = 5s;
constexpr size_t max_map_size = 64 * mib;
constexpr int max_fetch_restarts = 100;
constexpr size_t map_piece_size = 60 * kib;
static_assert(map_piece_size + 64 <= max_body_size);

constexpr size_t max_lenders = 8;
constexpr Duration lender_timeout = 1s;

}  // namespace

pb::GetMapReply map_piece(const std::string& map, uint64_t version,
                          const pb::GetMapRequest& request) {
  pb::GetMapReply reply;
  reply.set_version(version);
  reply.set_size(map.size());
  // An offset past the end belongs to an earlier version, as the caller will see.
  if (request.known_version() < version && request.offset() < map.size()) {
    reply.set_piece(map.substr(request.offset(), map_piece_size));
  }
  return reply;
}

ClusterView::ClusterView(Endpoint& endpoint, const std::vector<Address>& coordinators)
    : endpoint_(endpoint), coordinators_(coordinators.size()), last_serial_(random_u64() / 2) {
  WEFT_ASSERT(coordinators_ > 0);
  for (uint32_t id = 0; id < coordinators_; ++id) {
    endpoint_.set_address(node_id(Role::coordinator, id), coordinators[id]);
  }
  endpoint_.on_silence([this](NodeId node) {
    if (role_of(node) != Role::coordinator && role_of(node) != Role::client) refresh_soon();
  });
}

Task<Status> ClusterView::refresh(std::optional<Duration> timeout) {
  return refresh_from(std::nullopt, timeout);
}

Task<Status> ClusterView::refresh_from(std::optional<NodeId> server,
                                       std::optional<Duration> timeout) {
  WEFT_CO_ASSIGN(const std::string bytes, co_await fetch(server, timeout));
  pb::ClusterMap map;
  if (!map.ParseFromString(bytes)) co_return fail(EBADMSG, "the cluster map is malformed");
  adopt(std::move(map));
  co_return {};
}

void ClusterView::adopt(pb::ClusterMap map) {
  if (map.version() <= map_.version()) return;
  map_id_ = map.id();
  lent_.clear();
  const ClusterMap old = std::exchange(map_, ClusterMap(std::move(map)));
  for (const auto& [node, address] : map_.addresses()) endpoint_.set_address(node, address);
  for (const auto& [node, address] : old.addresses()) {
    if (!map_.addresses().contains(node)) endpoint_.retire(node);
  }
  for (const Sibling sibling : siblings_) pass_on(sibling);
  if (on_change_) on_change_(old);
}

void ClusterView::share_with(Sibling sibling) { pass_on(siblings_.emplace_back(sibling)); }

void ClusterView::pass_on(Sibling sibling) const {
  sibling.thread->post([view = sibling.view, id = map_id_, map = map_.message()] mutable {
    view->map_id_ = id;
    view->adopt(std::move(map));
  });
}

Task<Result<std::string>> ClusterView::fetch(std::optional<NodeId> server,
                                             std::optional<Duration> timeout) {
  std::string bytes;
  uint64_t version = 0;
  for (int restarts = 0; restarts < max_fetch_restarts && bytes.size() < max_map_size;) {
    pb::GetMapRequest request;
    request.set_known_version(map_.version());
    request.set_map_id(map_id_);
    request.set_offset(bytes.size());
    auto asked = server ? endpoint_.call(method::get_map, *server, request, {.timeout = timeout})
                        : ask_coordinator(method::get_map, request, timeout);
    WEFT_CO_ASSIGN(const auto reply, co_await std::move(asked));
    if (reply.version() <= request.known_version()) co_return "";
    if (std::exchange(version, reply.version()) != reply.version() && !bytes.empty()) {
      bytes.clear();
      ++restarts;
      continue;
    }
    bytes += reply.piece();
    if (bytes.size() >= reply.size()) co_return bytes;
    if (reply.piece().empty()) break;
  }
  co_return fail(EIO, "the coordinator gives no whole cluster map");
}

Task<Status> ClusterView::catch_up(uint64_t version, std::optional<Duration> timeout) {
  if (version <= map_.version()) co_return {};
  co_return co_await refresh(timeout);
}

Task<Status> ClusterView::edit_copies(pb::EditCopiesRequest request) {
  WEFT_CO_ASSIGN(const auto reply, co_await ask_coordinator(method::edit_copies, std::move(request),
                                                            background_timeout));
  co_return co_await catch_up(reply.map_version(), background_timeout);
}

Task<> ClusterView::refresh_in_background() {
  if (std::exchange(refreshing_, true)) co_return;
  // A failure needs no report: the call that is waiting makes its own.
  if (!co_await refresh(background_timeout)) co_await borrow_map();
  refreshing_ = false;
}

// A coordinator may die when only some have its last map, and those then wait for the others. Any
// map that a server has is durable, so it is as good as the coordinator's.
Task<> ClusterView::borrow_map() {
  std::vector<NodeId> servers;
  for (const auto& server : map_.message().servers()) {
    if (NodeId{server.node()} != endpoint_.self().id) servers.push_back(NodeId{server.node()});
  }
  TaskGroup loans;
  for (size_t asked = 0; asked < max_lenders && !servers.empty(); ++asked) {
    std::swap(servers[random_u64() % servers.size()], servers.back());
    loans.start(refresh_from(servers.back(), lender_timeout));
    servers.pop_back();
  }
  std::ignore = co_await loans.join();
}

Task<Result<pb::GetMapReply>> ClusterView::lend_map(Caller /*caller*/, pb::GetMapRequest request) {
  if (request.map_id() != map_id_) co_return fail(EMEDIUMTYPE, "that is another cluster map");
  if (lent_.empty()) lent_ = map_.message().SerializeAsString();
  co_return map_piece(lent_, map_.version(), request);
}

}  // namespace weft
