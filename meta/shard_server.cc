#include "meta/shard_server.h"

#include "common/metrics/sheet.h"
#include "common/metrics/source.h"
#include "common/runtime/fault_points.h"
#include "common/runtime/log.h"
#include "meta/admin/admin.h"
#include "meta/ops/migrate.h"
#include "meta/ops/ops.h"
#include "meta/ops/service.h"
#include "meta/ops/tier.h"
#include "meta/quota/service.h"
#include "meta/replication/replicated_store.h"

namespace weft {
namespace {

using meta::Shard;

constexpr uint32_t format_version = 1;

Task<Status> recover(Shard* shard) {
  WEFT_CO_TRY(co_await shard->store.open());
  if (shard->id == home_of(root_inode)) WEFT_CO_TRY(meta::add_root(shard->store));
  WEFT_CO_TRY(shard->sessions.recover({
      .may_write =
          [shard](SessionId session) {
            return shard->holds.writes_any(session) || shard->file_locks.holds_any(session);
          },
      .ended =
          [shard](SessionId session) {
            shard->leases.drop_session(session);
            for (const InodeId inode : shard->holds.written_by(session)) {
              shard->recounter.doubt(inode);
            }
            shard->holds.drop_session(session);
            shard->recounter.unmark_soon();
            shard->file_locks.drop_session(session);
            meta::drop_dead_migrations(*shard);
          },
  }));
  WEFT_CO_TRY(co_await shard->participant.recover());
  WEFT_CO_TRY(shard->leader.recover());
  WEFT_CO_TRY(shard->cutter.recover());
  WEFT_CO_TRY(shard->sweeper.recover());
  WEFT_CO_TRY(shard->recounter.recover());
  WEFT_CO_TRY(shard->registry.recover());
  WEFT_CO_TRY(shard->limits.recover());
  WEFT_CO_TRY(shard->restore_check.recover());
  co_return shard->collector.recover();
}

}  // namespace

struct ShardServer::Parts : Pinned {
  Parts(ClusterView& cluster, KvStore& local, ShardId id, const Settings& tuning)
      : copy(cluster, local, id), settings(tuning) {}
  ~Parts() { copy.cluster.on_change(nullptr); }

  void note_map() {
    if (store) store->note_map();
    if (store && !copy.leads()) {
      reached(FaultPoint::shard_primary_deposed);
      end(fail(EREMCHG, "another server has taken over shard {}", raw(copy.shard)));
    }
    changed.wake_all();
  }

  void end(Status status) {
    copy.cluster.endpoint().close();
    if (going) going = std::move(status);
    changed.wake_all();
  }

  Task<> await_turn();
  Task<Status> lead();
  [[nodiscard]] pb::ServiceReport report(pb::ServiceReport about) const;
  void write_figures(metrics::Sheet& sheet) const;

  meta::Copy copy;
  Settings settings;
  std::unique_ptr<meta::ReplicatedStore> store;  // These two are the primary's.
  std::unique_ptr<Shard> shard;
  bool serving = false;
  Status going;
  WaitQueue changed;
  metrics::Source figures{std::bind_front(&Parts::write_figures, this)};
};

Task<> ShardServer::Parts::await_turn() {
  for (uint64_t awaited = 0; !copy.leads() || copy.copies()->epoch() != awaited;) {
    while (!copy.leads()) co_await changed.wait();
    // The last primary may go on granting leases for this long, and ours must outlast them.
    awaited = copy.copies()->epoch();
    if (awaited > 1) co_await sleep_for(vouch_time);
  }
  if (const Status led = co_await lead(); !led) end(led);
}

// From here on it is as after a restart: clients reclaim what they had.
Task<Status> ShardServer::Parts::lead() {
  store = std::make_unique<meta::ReplicatedStore>(copy, settings);
  WEFT_CO_TRY(store->start());
  shard = std::make_unique<Shard>(copy.cluster, *store, copy.shard, settings);
  WEFT_CO_TRY(co_await recover(shard.get()));

  shard->store.start();
  shard->sessions.start();
  shard->participant.start();
  shard->leader.start();
  shard->cutter.start();
  shard->collector.start();
  shard->sweeper.start();
  shard->recounter.start();
  shard->patrol.start();
  shard->limits.start();
  shard->labeller.start();
  shard->restore_check.start();
  meta::drop_dead_migrations(*shard);
  Endpoint& endpoint = copy.cluster.endpoint();
  meta::serve_operations(shard.get(), endpoint);
  meta::serve_quotas(shard.get(), endpoint);
  meta::serve_tier(shard.get(), endpoint);
  meta::serve_admin(shard.get(), endpoint);
  endpoint.answer_as(shard_node(copy.shard), [this] { return store->confirmed(); });
  serving = true;
  log::info("serving shard {}", raw(copy.shard));
  co_return {};
}

pb::ServiceReport ShardServer::Parts::report(pb::ServiceReport about) const {
  if (!copy.health()) about.set_fault(copy.health().error().message());
  if (!serving) return about;
  about.set_leading(true);
  about.set_entries(shard->store.head().entries());
  about.set_inodes(shard->store.head().inodes());
  about.set_directories(shard->store.head().directories());
  about.set_sessions(shard->sessions.count());
  return about;
}

void ShardServer::Parts::write_figures(metrics::Sheet& sheet) const {
  const pb::ServiceReport state = report({});
  const metrics::Labels which = metrics::label("shard", raw(copy.shard));
  sheet.add(metrics::store_healthy, state.fault().empty());
  sheet.add(metrics::leading, state.leading(), which);
  if (!state.leading()) return;
  sheet.add(metrics::shard_entries, state.entries(), which);
  sheet.add(metrics::shard_inodes, state.inodes(), which);
  sheet.add(metrics::shard_directories, state.directories(), which);
  sheet.add(metrics::shard_sessions, state.sessions(), which);
}

StoreIdentity ShardServer::identity(const std::string& cluster, ShardId shard) {
  return {.cluster = cluster,
          .owner = fmt::format("shard {}", raw(shard)),
          .format_version = format_version};
}

Task<Result<std::unique_ptr<ShardServer>>> ShardServer::start(ClusterView* cluster, KvStore* store,
                                                              ShardId shard, Settings settings,
                                                              pb::ServiceReport about) {
  Endpoint& endpoint = cluster->endpoint();
  WEFT_CO_TRY(co_await claim_store(*store, identity(endpoint.self().cluster, shard)));
  WEFT_CO_ASSIGN(const Membership membership, membership_of(*store));
  auto parts = std::make_unique<Parts>(*cluster, *store, shard, settings);
  about.add_shards(raw(shard));
  about.set_shard_instance(membership.instance);
  about.set_incarnation(parts->copy.incarnation);
  WEFT_CO_TRY(co_await cluster->seek_admission({store}, about));

  // Only now, when nothing can fail and free the parts under them, do their tasks start.
  parts->copy.serve();
  cluster->on_change([state = parts.get()](const ClusterMap& /*old*/) { state->note_map(); });
  cluster->join([state = parts.get(), about] { return state->report(about); });
  spawn(parts->await_turn());
  co_return std::unique_ptr<ShardServer>(new ShardServer(std::move(parts)));
}

ShardServer::ShardServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
ShardServer::~ShardServer() = default;

Task<Error> ShardServer::ended() {
  while (parts_->going) co_await parts_->changed.wait();
  co_return parts_->going.error();
}

Task<Status> ShardServer::stop() {
  parts_->copy.cluster.endpoint().close();
  return parts_->copy.store.sync();
}

}  // namespace weft
