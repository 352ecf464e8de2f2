#pragma once

#include <functional>

#include "common/cluster/cluster_map.h"
#include "common/rpc/endpoint.h"

namespace weft {

class ClusterView;
class KvStore;
class ReactorThread;
struct Membership;

// Another reactor of this process, which is a node of its own. Only its thread may use its view.
struct Sibling {
  ReactorThread* thread = nullptr;
  ClusterView* view = nullptr;
};

// The piece of a serialized map that the request asks for.
pb::GetMapReply map_piece(const std::string& map, uint64_t version,
                          const pb::GetMapRequest& request);

// A node's copy of the cluster map. It keeps the endpoint's addresses current, and fetches the map
// again when a peer falls silent.
class ClusterView : Pinned {
 public:
  // The coordinators are in order of id.
  ClusterView(Endpoint& endpoint, const std::vector<Address>& coordinators);

  // Good until the caller next suspends.
  [[nodiscard]] const ClusterMap& map() const { return map_; }
  [[nodiscard]] Endpoint& endpoint() const { return endpoint_; }

  Task<Status> refresh(std::optional<Duration> timeout = std::nullopt);

  // Refreshes the map if a peer has shown that there is a newer one.
  Task<Status> catch_up(uint64_t version, std::optional<Duration> timeout = std::nullopt);

  // For whoever waits for a newer map. Callers share one refresh.
  void refresh_soon() { spawn(refresh_in_background()); }

  // The hook is called with the previous map, each time there is a new one.
  void on_change(std::function<void(const ClusterMap&)> hook) { on_change_ = std::move(hook); }

  // For primaries. Ends once our map shows what came of the edits.
  Task<Status> edit_copies(pb::EditCopiesRequest request);

  // Gives the sibling this map and each later one, ahead of any work that is handed to it after.
  void share_with(Sibling sibling);
  [[nodiscard]] const std::vector<Sibling>& siblings() const { return siblings_; }

  // For servers, before join(): waits until the coordinator has admitted their claimed stores,
  // unless it did in an earlier life. From then on the view takes no other coordinator's map.
  Task<Status> seek_admission(std::vector<KvStore*> stores, pb::ServiceReport report);

  // The same for stores that are not all this reactor's. Gives the map's id, for the new ones to
  // record.
  Task<Result<uint64_t>> await_admission(std::vector<Membership> stores, pb::ServiceReport report);

  // For servers: serves `report`, opens the endpoint, and from now on announces the report,
  // completed, to the coordinator every second.
  void join(std::function<pb::ServiceReport()> report);
  void join(std::function<Task<pb::ServiceReport>()> report);

  // With this node, its address, its map's version and the requests that it has served added.
  [[nodiscard]] pb::ServiceReport completed(pb::ServiceReport report) const;

  // Calls the coordinator that is in charge, trying each in turn.
  template <class Request, class Reply>
  Task<Result<Reply>> ask_coordinator(Method<Request, Reply> method, Request request,
                                      std::optional<Duration> timeout = std::nullopt) {
    const Duration limit = timeout.value_or(endpoint_.timeout());
    const Duration each = coordinators_ == 1 ? limit : std::min(limit, coordinator_patience);
    for (const Instant deadline = now() + limit;; co_await sleep_for(reroute_step)) {
      const uint32_t asked = in_charge_;
      auto reply = co_await endpoint_.call(method, node_id(Role::coordinator, asked), request,
                                           {.timeout = each});
      if (!reply.failed_with(ETIMEDOUT) && !reply.failed_with(EREMCHG)) co_return reply;
      if (in_charge_ == asked) in_charge_ = (asked + 1) % coordinators_;
      if (now() >= deadline) co_return fail(ETIMEDOUT, "{}", reply.error().cause);
    }
  }

  // EREMCHG from a shard is about a directory, and is for the caller.
  template <class Request, class Reply>
  Task<Result<Reply>> call(Method<Request, Reply> method, ShardId shard, Request request,
                           CallOptions options = {}) {
    if (!map_.node_of(shard)) WEFT_CO_TRY(co_await refresh(options.timeout));
    const Result<NodeId> node = map_.node_of(shard);
    if (!node) co_return fail(EHOSTUNREACH, "{}", node.error().cause);
    co_return co_await endpoint_.call(method, *node, request, std::move(options));
  }

  // Calls a group's primary, and follows it to another target or reactor.
  template <class Request, class Reply>
  Task<Result<Reply>> call(Method<Request, Reply> method, GroupId group, Request request,
                           CallOptions options = {}) {
    if (map_.copies_of(group) == nullptr) WEFT_CO_TRY(co_await refresh(options.timeout));
    // A rerouted request has a new id, and must still take effect once.
    if constexpr (requires { request.serial(); }) {
      if (request.serial() == 0) request.set_serial(++last_serial_);
    }
    for (const Instant since = now();;) {
      const Result<TargetId> primary = map_.primary_of(group);
      if (!primary) co_return fail(EHOSTUNREACH, "{}", primary.error().cause);
      note_version(request);
      options.wanted = [this, group, asked = *primary] { return map_.leads(asked, group); };
      auto reply = co_await endpoint_.call(method, *map_.node_of(*primary), request, options);
      if (!reply.failed_with(EREMCHG)) co_return reply;
      if (now() - since >= options.timeout.value_or(endpoint_.timeout())) {
        co_return fail(EIO, R"({}; see "weft status")", reply.error().cause);
      }
      refresh_soon();
      co_await sleep_for(std::clamp((now() - since) / 4, reroute_step, longest_reroute_step));
    }
  }

  // One attempt at one member of a group. Without a member, the group is called as above.
  template <class Request, class Reply>
  Task<Result<Reply>> read_from(std::optional<TargetId> member, Method<Request, Reply> method,
                                Request request, CallOptions options) {
    const GroupId group{request.data().group()};
    if (!member) return call(method, group, std::move(request), std::move(options));
    request.mutable_data()->set_target(raw(*member));
    options.wanted = [this, group, asked = raw(*member)] {
      const pb::Copies* copies = map_.copies_of(group);
      return copies != nullptr && lists(copies->members(), asked);
    };
    return endpoint_.call(method, map_.node_of(*member).value_or(NodeId{}), request,
                          std::move(options));
  }

 private:
  static constexpr Duration coordinator_patience = 1s;
  static constexpr Duration reroute_step = 20ms;
  static constexpr Duration longest_reroute_step = 200ms;

  template <class Request>
  void note_version(Request& request) const {
    if constexpr (requires { request.map_version(); }) {
      request.set_map_version(map_.version());
    } else {
      request.mutable_data()->set_map_version(map_.version());
    }
  }

  // From the coordinator, or else from that server.
  Task<Status> refresh_from(std::optional<NodeId> server, std::optional<Duration> timeout);
  Task<Result<std::string>> fetch(std::optional<NodeId> server, std::optional<Duration> timeout);
  Task<> borrow_map();
  Task<Result<pb::GetMapReply>> lend_map(Caller caller, pb::GetMapRequest request);
  void adopt(pb::ClusterMap map);
  void pass_on(Sibling sibling) const;
  Task<> refresh_in_background();
  Task<> keep_announcing();
  Task<Result<pb::AnnounceReply>> announce(pb::ServiceReport report);

  Endpoint& endpoint_;
  uint32_t coordinators_;
  uint32_t in_charge_ = 0;
  ClusterMap map_;
  std::string lent_;     // The map as it travels, once someone has asked for it.
  uint64_t map_id_ = 0;  // 0 while any map will do.
  uint64_t last_serial_ = 0;
  bool refreshing_ = false;
  std::function<Task<pb::ServiceReport>()> report_;
  std::function<void(const ClusterMap&)> on_change_;
  std::vector<Sibling> siblings_;
};

}  // namespace weft
