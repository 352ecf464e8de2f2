#pragma once

#include "common/cluster/cluster_view.h"
#include "common/proto/cluster_methods.h"
#include "common/proto/storage.pb.h"
#include "server/sharing/scheduler.h"

namespace weft {

// The schedulers of one reactor's targets.
class Schedulers : Pinned {
 public:
  // Serves `job_use` from now on.
  Schedulers(ClusterView& cluster, const Settings& settings)
      : cluster_(cluster), settings_(settings) {
    cluster.endpoint().serve(method::job_use, this, &Schedulers::job_use);
  }

  void add(TargetId target) { all_.try_emplace(target, settings_, ledger_); }

  void adopt(const pb::Sharing& sharing) {
    for (auto& [target, scheduler] : all_) scheduler.adopt(sharing);
  }

  // Null for a target that is not ours. Refusing the request is left to the Roster.
  Scheduler* of(TargetId target) {
    const auto found = all_.find(target);
    return found == all_.end() ? nullptr : &found->second;
  }
  Scheduler* of(const pb::DataRef& data) {
    if (data.has_target()) return of(TargetId{data.target()});
    const pb::Copies* copies = cluster_.map().copies_of(GroupId{data.group()});
    return copies == nullptr ? nullptr : of(TargetId{copies->members(0)});
  }

  // Healing and scrubbing take their turn after each chunk, when they have let go of its lock.
  Task<> pay_for_upkeep(TargetId target, uint64_t bytes) {
    Scheduler::Ticket ticket(of(target), background_work, Scheduler::Work::upkeep);
    co_await ticket.granted(bytes);
  }

 private:
  Task<Result<pb::JobUseReply>> job_use(Caller /*caller*/, pb::JobUseRequest request) {
    WEFT_CO_TRY(co_await cluster_.catch_up(request.map_version()));
    co_return ledger_.report(now());
  }

  ClusterView& cluster_;
  const Settings& settings_;
  JobLedger ledger_;
  std::map<TargetId, Scheduler> all_;
};

}  // namespace weft
