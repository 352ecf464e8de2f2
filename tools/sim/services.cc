#include "tools/sim/services.h"

#include "common/runtime/log.h"
#include "meta/coordinator/coordinator.h"
#include "meta/shard_server.h"
#include "server/storage_server.h"

namespace weft::sim {
namespace {

// A server that cannot start, or go on, exits.
template <class Server>
Task<> serve(Task<Result<std::unique_ptr<Server>>> starting) {
  Process& process = *Process::current();
  if (auto started = co_await starting) {
    [[maybe_unused]] Server& server = process.keep(*std::move(started));
    if constexpr (requires { server.ended(); }) {
      log::warning("{}", (co_await server.ended()).message());
    } else {
      co_return;
    }
  } else {
    log::error("{}", started.error().message());
  }
  process.crash();
}

Endpoint& make_endpoint(Process& process, const Settings& settings, NodeId id, const Key& key) {
  LocalNode self = process.node("c", id);
  self.key = key;
  return process.make<Endpoint>(process.transport(), self, settings.deadline);
}

}  // namespace

ClusterView& make_view(Process& process, const Settings& settings, NodeId id, const Key& key) {
  return process.make<ClusterView>(make_endpoint(process, settings, id, key),
                                   std::vector{Address(coordinator_address)});
}

client::Client& make_client(Process& process, const Settings& settings, ClusterView& view) {
  auto& kernel = process.make<client::Kernel>();
  return process.make<client::Client>(
      view, settings, kernel,
      client::Process{
          .host = process.name(), .pid = 1, .is_running = [](uint32_t) { return true; }});
}

void run_coordinator(Process& process, const Settings& settings, KvStore& store, size_t targets) {
  Endpoint& endpoint = make_endpoint(process, settings, coordinator_node, {});
  const CopyWishes wishes{.copies = static_cast<uint32_t>(settings.copies), .targets = targets};
  process.spawn(serve(Coordinator::start(&endpoint, &store, settings, {}, wishes)));
}

void run_storage(Process& process, const Settings& settings, uint32_t id, Disk& disk,
                 KvStore& index) {
  const StorageServer::Target target{
      .id = TargetId{id}, .dir = "/drive", .pools = {}, .disk = &disk, .index = &index};
  ClusterView& view = make_view(process, settings, node_id(Role::storage, id));
  process.spawn(serve(StorageServer::start(&view, {target}, settings, {})));
}

void run_shard(Process& process, const Settings& settings, uint32_t id, ShardId shard,
               KvStore& store) {
  ClusterView& view = make_view(process, settings, node_id(Role::meta, id));
  pb::ServiceReport about;
  about.set_shard_copies(settings.copies);
  process.spawn(serve(ShardServer::start(&view, &store, shard, settings, about)));
}

}  // namespace weft::sim
