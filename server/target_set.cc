#include "server/target_set.h"

#include "common/metrics/sheet.h"

namespace weft {

Task<Result<std::unique_ptr<TargetSet>>> TargetSet::open(ClusterView* cluster,
                                                         std::vector<StorageServer::Target> targets,
                                                         Settings settings, uint64_t cache_bytes) {
  std::vector<Task<Result<std::unique_ptr<ChunkStore>>>> openings;
  openings.reserve(targets.size());
  for (const StorageServer::Target& target : targets) {
    openings.push_back(ChunkStore::open(
        target.disk, target.index,
        {.name = fmt::format("target {} ({})", raw(target.id), target.dir),
         .identity = StorageServer::identity(cluster->endpoint().self().cluster, target.id),
         .reserve_bytes = settings.storage_reserve,
         .cache_bytes = cache_bytes}));
  }
  WEFT_CO_ASSIGN(auto stores, co_await gather(std::move(openings)));

  std::unique_ptr<TargetSet> set(new TargetSet(*cluster, settings));
  for (size_t i = 0; i < targets.size(); ++i) {
    WEFT_CO_ASSIGN(const Membership membership, membership_of(*targets[i].index));
    set->targets_.push_back(
        {.target = std::move(targets[i]), .membership = membership, .store = std::move(stores[i])});
  }
  co_return set;
}

TargetSet::~TargetSet() {
  if (services_) cluster_.endpoint().transport().close();  // Before its buffers go.
}

std::vector<Membership> TargetSet::memberships() const {
  std::vector<Membership> memberships(targets_.size());
  std::ranges::transform(targets_, memberships.begin(), &OpenTarget::membership);
  return memberships;
}

Task<Status> TargetSet::remember(uint64_t map_id) {
  TaskGroup records;
  for (const OpenTarget& open : targets_) {
    if (open.membership.map_id == 0) records.start(record_admission(*open.target.index, map_id));
  }
  co_return co_await records.join();
}

void TargetSet::serve() {
  std::map<TargetId, ChunkStore*> stores;
  for (const OpenTarget& open : targets_) {
    open.store->start();
    stores[open.target.id] = open.store.get();
  }
  services_ = std::make_unique<Services>(cluster_, stores, settings_);
  for (const auto& [id, store] : stores) {
    services_->healers.try_emplace(id, services_->roster, services_->copier, id, settings_)
        .first->second.start();
  }
}

void TargetSet::add_to(pb::ServiceReport& service) const {
  for (const auto& [target, membership, store] : targets_) {
    pb::TargetReport& report = *service.add_targets();
    report.set_id(raw(target.id));
    report.set_reactor(reactor_of(cluster_.endpoint().self().id));
    report.set_instance(membership.instance);
    report.set_incarnation(store->journal().mark().incarnation);
    for (const Mark& last : store->journal().endings()) {
      pb::Ending& ending = *report.add_endings();
      ending.set_incarnation(last.incarnation);
      ending.set_survived(last.sequence);
    }
    if (services_) {
      report.set_healed_bytes(services_->healers.at(target.id).healed_bytes());
      report.set_freed_version(services_->healers.at(target.id).freed_version());
      const StorageService::Traffic traffic = services_->clients.traffic_of(target.id);
      report.set_traffic_bytes(traffic.read_bytes + traffic.written_bytes);
    }
    report.set_dir(target.dir);
    for (const std::string& pool : target.pools) report.add_pools(pool);
    report.set_used_bytes(store->used_bytes());
    report.set_filesystem(target.disk->filesystem());
    report.set_direct_io(target.disk->direct_io());
    Status health = store->health();
    if (health && services_) health = services_->roster.standing_of(target.id);
    if (health) {
      report.set_free_bytes(store->free_bytes());
    } else {
      report.set_fault(health.error().message());
    }
  }
}

void TargetSet::write_figures(metrics::Sheet& sheet) const {
  if (!services_) return;
  pb::ServiceReport service;
  add_to(service);
  for (const pb::TargetReport& report : service.targets()) {
    // A failed drive that has been retired must raise no more alerts.
    if (cluster_.map().duty_of(TargetId{report.id()}) == pb::ClusterMap::RETIRED) continue;
    const metrics::Labels target = metrics::label("target", report.id());
    const StorageService::Traffic traffic = services_->clients.traffic_of(TargetId{report.id()});
    sheet.add(metrics::target_healthy, report.fault().empty(), target);
    sheet.add(metrics::target_used, report.used_bytes(), target);
    sheet.add(metrics::target_free, report.free_bytes(), target);
    sheet.add(metrics::target_healed, report.healed_bytes(), target);
    sheet.add(metrics::target_read, traffic.read_bytes, target);
    sheet.add(metrics::target_written, traffic.written_bytes, target);
    services_->roster.schedulers().of(TargetId{report.id()})->write_figures(sheet, target);
  }
  services_->clients.buffers().write_figures(sheet, "clients");
  services_->primaries.buffers().write_figures(sheet, "copies");
}

Task<Status> TargetSet::fence(SessionId session) {
  TaskGroup fences;
  for (const OpenTarget& open : targets_) {
    // One that holds nothing gets the fence when it is healed, and its drive may be broken.
    if (open.store->health() || cluster_.map().takes_writes(open.target.id))
      fences.start(open.store->fence({session}));
  }
  WEFT_CO_TRY(co_await fences.join());
  // Or whoever gets the session's locks could read a follower before and after its last write.
  co_await services_->clients.await_changes_of(session);
  co_return {};
}

Task<Status> TargetSet::stop() {
  cluster_.endpoint().close();
  TaskGroup stops;
  for (const OpenTarget& open : targets_) stops.start(open.store->stop());
  co_return co_await stops.join();
}

}  // namespace weft
