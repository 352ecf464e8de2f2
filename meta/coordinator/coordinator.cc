#include "meta/coordinator/coordinator.h"

#include "common/cluster/cluster_view.h"
#include "common/cluster/sharing.h"
#include "common/proto/cluster_methods.h"
#include "common/runtime/log.h"
#include "meta/coordinator/admission.h"
#include "meta/coordinator/allotment.h"
#include "meta/coordinator/figures.h"
#include "meta/coordinator/map_changes.h"
#include "meta/coordinator/map_store.h"
#include "meta/coordinator/reshaping.h"

namespace weft {
namespace {

constexpr uint32_t format_version = 1;

// So that they fit in a report.
constexpr size_t max_refusals = 32;
constexpr size_t max_refusal_size = kib;

// Every edit ends with mend(), which acts on the latest verdicts.
Status only_mend(pb::ClusterMap& /*map*/) { return {}; }

}  // namespace

StoreIdentity Coordinator::identity(const std::string& cluster) {
  return {.cluster = cluster, .owner = "coordinator", .format_version = format_version};
}

Task<Result<std::unique_ptr<Coordinator>>> Coordinator::start(Endpoint* endpoint, KvStore* store,
                                                              Settings settings,
                                                              pb::ServiceReport about,
                                                              CopyWishes wishes) {
  WEFT_CO_TRY(co_await claim_store(*store, identity(endpoint->self().cluster)));
  std::unique_ptr<Coordinator> coordinator(
      new Coordinator(*endpoint, std::make_unique<EmbeddedMapStore>(*store), settings,
                      std::move(about), std::move(wishes)));
  WEFT_CO_TRY(co_await coordinator->take_charge());
  coordinator->serve();
  co_return coordinator;
}

std::unique_ptr<Coordinator> Coordinator::stand_by(Endpoint* endpoint,
                                                   std::unique_ptr<MapStore> store,
                                                   Settings settings, pb::ServiceReport about,
                                                   CopyWishes wishes) {
  std::unique_ptr<Coordinator> coordinator(
      new Coordinator(*endpoint, std::move(store), settings, std::move(about), std::move(wishes)));
  coordinator->serve();
  return coordinator;
}

Coordinator::Coordinator(Endpoint& endpoint, std::unique_ptr<MapStore> store, Settings settings,
                         pb::ServiceReport about, CopyWishes wishes)
    : endpoint_(endpoint),
      store_(std::move(store)),
      settings_(settings),
      about_(std::move(about)),
      wishes_(std::move(wishes)) {}

Coordinator::~Coordinator() = default;

Task<Status> Coordinator::stop() {
  co_await store_->resign();
  co_return {};
}

void Coordinator::serve() {
  endpoint_.serve(method::allot, this, &Coordinator::allot);
  endpoint_.serve(method::report, this, &Coordinator::report);
  endpoint_.serve(method::announce, this, &Coordinator::announce);
  endpoint_.serve(method::edit_copies, this, &Coordinator::edit_copies);
  endpoint_.serve(method::reshape, this, &Coordinator::reshape);
  endpoint_.serve(method::set_sharing, this, &Coordinator::set_sharing);
  endpoint_.serve(method::get_map, this, &Coordinator::get_map);
  endpoint_.serve(method::get_usage, this, &Coordinator::get_usage);
  endpoint_.serve(method::get_loads, this, &Coordinator::get_loads);
  endpoint_.open();
  spawn(keep_watch());
}

Task<Status> Coordinator::take_charge() {
  WEFT_CO_ASSIGN(pb::ClusterMap map, co_await store_->take_charge());
  adopt(std::move(map));
  watch_.emplace(map_, settings_);
  co_return {};
}

// A stale map could tell a restarted server that it still has a copy that others have left behind.
Status Coordinator::check_in_charge() const {
  if (watch_ && store_->in_charge()) return {};
  return fail(EREMCHG, "{} is not in charge", name_of(endpoint_.self().id));
}

Task<> Coordinator::keep_watch() {
  for (std::optional<Conditions> mended;; co_await sleep_for(Watch::tick_interval)) {
    if (!check_in_charge()) {
      watch_.reset();
      mended.reset();
      while (saving_) co_await saved_.wait();
      if (const Status taken = co_await take_charge(); !taken) {
        log::warning("cannot take charge: {}", taken.error().message());
        continue;
      }
      log::info("in charge from map version {}", map_.version());
    }
    watch_->tick();
    const Conditions conditions = watch_->conditions();
    if (conditions != mended && co_await edit(only_mend)) mended = conditions;
  }
}

Task<Result<pb::ServiceReport>> Coordinator::report(Caller /*caller*/, pb::Empty /*request*/) {
  pb::ServiceReport report = about_;
  report.set_node(raw(endpoint_.self().id));
  report.set_address(endpoint_.transport().address());
  report.set_leading(check_in_charge().has_value());
  report.set_fault(store_->trouble());
  for (const auto& [name, count] : endpoint_.calls_served()) {
    (*report.mutable_requests())[name] = count;
  }
  for (const auto& [node, refusal] : refusals_) *report.add_refusals() = refusal;
  co_return report;
}

// Edits take turns and are durable before they are answered, so hosts may join all at once.
Task<Result<pb::AllotReply>> Coordinator::allot(Caller /*caller*/, pb::AllotRequest request) {
  pb::AllotReply reply;
  WEFT_CO_TRY(co_await edit([&](pb::ClusterMap& map) -> Status {
    WEFT_ASSIGN(reply, allot_ids(map, request, wishes_.copies, wall_time()));
    return {};
  }));
  co_return reply;
}

Task<Result<pb::AnnounceReply>> Coordinator::announce(Caller caller, pb::AnnounceRequest request) {
  pb::ServiceReport& report = *request.mutable_report();
  if (NodeId{report.node()} != caller.node) {
    co_return fail(EPERM, "{} cannot announce {}", name_of(caller.node),
                   name_of(NodeId{report.node()}));
  }
  WEFT_CO_TRY(check_report(report));
  WEFT_CO_TRY(check_in_charge());
  Status admitted = check_map_id(caller, request.map_id());
  if (admitted) admitted = leave_out_retired(map_, report);
  if (admitted && !is_current(map_, report)) {
    admitted = co_await edit([this, &report](pb::ClusterMap& map) -> Status {
      const int targets = map.targets_size();
      WEFT_ASSIGN(map, with_server(map, report));
      watch_->hear(report);
      if (map.targets_size() > targets && holds_no_data(map_, reports_))
        deal_partners_again(map, watch_->conditions());
      return {};
    });
    if (admitted) {
      log::info("map version {}: {} is at {}", map_.version(), name_of(caller.node),
                endpoint_.transport().describe(report.address()));
    }
  }
  note_refusal(report, admitted);
  WEFT_CO_TRY(admitted);
  WEFT_CO_TRY(check_in_charge());
  watch_->hear(report);
  loads_.hear(report, now());
  report.clear_requests();
  reports_[caller.node] = std::move(report);
  co_return latest();
}

void Coordinator::note_refusal(const pb::ServiceReport& report, const Status& admitted) {
  refusals_.erase(NodeId{report.node()});
  const bool for_good = admitted.failed_with(EEXIST) || admitted.failed_with(EMEDIUMTYPE);
  if (!for_good || refusals_.size() == max_refusals) return;
  pb::ServiceReport::Refusal& refusal = refusals_[NodeId{report.node()}];
  refusal.set_node(report.node());
  refusal.set_pid(report.pid());
  refusal.set_cause(admitted.error().cause.substr(0, max_refusal_size));
}

Task<Result<pb::AnnounceReply>> Coordinator::edit_copies(Caller caller,
                                                         pb::EditCopiesRequest request) {
  WEFT_CO_TRY(co_await edit([&](pb::ClusterMap& map) {
    apply_edits(map, caller.node, request, watch_->conditions());
    return Status();
  }));
  co_return latest();
}

Task<Result<pb::AnnounceReply>> Coordinator::reshape(Caller /*caller*/,
                                                     pb::ReshapeRequest request) {
  WEFT_CO_TRY(co_await edit([&request](pb::ClusterMap& map) -> Status {
    WEFT_ASSIGN(map, reshaped(map, request));
    return {};
  }));
  for (auto report = reports_.begin(); report != reports_.end();) {
    report = leave_out_retired(map_, report->second) ? std::next(report) : reports_.erase(report);
  }
  co_return latest();
}

Task<Result<pb::AnnounceReply>> Coordinator::set_sharing(Caller /*caller*/,
                                                         pb::SetSharingRequest request) {
  WEFT_CO_TRY(co_await edit([&request](pb::ClusterMap& map) -> Status {
    WEFT_ASSIGN(pb::Sharing sharing, with_change(map.sharing(), request));
    *map.mutable_sharing() = std::move(sharing);
    return {};
  }));
  co_return latest();
}

pb::AnnounceReply Coordinator::latest() const {
  pb::AnnounceReply reply;
  reply.set_map_version(map_.version());
  reply.set_map_id(map_.id());
  return reply;
}

Status Coordinator::check_map_id(const Caller& caller, uint64_t map_id) const {
  if (map_id == 0 || map_id == map_.id()) return {};
  const std::string map = fmt::format("the cluster map that {} joined", name_of(caller.node));
  return fail(EMEDIUMTYPE, "{}", store_->describe_loss(about_.dir(), map));
}

Task<Status> Coordinator::edit(std::function<Status(pb::ClusterMap&)> apply) {
  const auto waiting = edits_.emplace_back(std::make_shared<Edit>(Edit{.apply = std::move(apply)}));
  if (!saving_) spawn(save_edits());
  while (!waiting->result) co_await saved_.wait();
  co_return *waiting->result;
}

// Edits that arrive during a save share the next one.
Task<> Coordinator::save_edits() {
  saving_ = true;
  while (!edits_.empty()) {
    const auto edits = std::exchange(edits_, {});
    std::vector<Status> applied(edits.size());
    Status saved = check_in_charge();
    if (saved) {
      pb::ClusterMap next = map_;
      for (size_t i = 0; i < edits.size(); ++i) applied[i] = edits[i]->apply(next);
      mend(next, wishes_, watch_->conditions());
      saved = co_await save(std::move(next));
    }
    for (size_t i = 0; i < edits.size(); ++i) edits[i]->result = applied[i] ? saved : applied[i];
    saved_.wake_all();
  }
  saving_ = false;
}

Task<Status> Coordinator::save(pb::ClusterMap next) {
  if (next.SerializeAsString() == serialized_map_) co_return {};
  // A version that failed to be stored was seen by no one, so the next edit may reuse its number.
  next.set_version(map_.version() + 1);
  if (const Status saved = co_await store_->save(next); !saved) {
    log::error("cannot store the cluster map: {}", saved.error().message());
    WEFT_CO_TRY(check_in_charge());
    co_return fail(saved.error().code, "the coordinator cannot store the cluster map: {}",
                   saved.error().message());
  }
  for (const std::string& line : describe_changes(map_, next))
    log::info("map version {}: {}", next.version(), line);
  adopt(std::move(next));
  co_return {};
}

void Coordinator::adopt(pb::ClusterMap map) {
  map_ = std::move(map);
  serialized_map_ = map_.SerializeAsString();
}

void Coordinator::write_figures(metrics::Sheet& sheet) const {
  const bool in_charge = check_in_charge().has_value();
  sheet.add(metrics::leading, in_charge);
  sheet.add(metrics::store_healthy, store_->trouble().empty());
  if (in_charge) write_cluster_figures(map_, sum_usage(map_, reports_), sheet);
}

Task<Result<pb::GetMapReply>> Coordinator::get_map(Caller caller, pb::GetMapRequest request) {
  WEFT_CO_TRY(check_in_charge());
  WEFT_CO_TRY(check_map_id(caller, request.map_id()));
  co_return map_piece(serialized_map_, map_.version(), request);
}

Task<Result<pb::Usage>> Coordinator::get_usage(Caller /*caller*/, pb::Empty /*request*/) {
  WEFT_CO_TRY(check_in_charge());
  // What files take and may yet take, so without their further copies.
  pb::Usage usage = sum_usage(map_, reports_);
  usage.set_used_bytes(usage.used_bytes() / wishes_.copies);
  usage.set_free_bytes(usage.free_bytes() / wishes_.copies);
  co_return usage;
}

Task<Result<pb::Loads>> Coordinator::get_loads(Caller /*caller*/, pb::LoadsRequest request) {
  WEFT_CO_TRY(check_in_charge());
  co_return loads_.page(request.first_target(), now());
}

}  // namespace weft
