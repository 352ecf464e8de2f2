// The part of a ClusterView that only servers use: joining the cluster, and being heard.

#include "common/cluster/cluster_view.h"
#include "common/kv/identity.h"
#include "common/proto/cluster_methods.h"
#include "common/runtime/log.h"

namespace weft {
namespace {

constexpr Duration announce_interval = 1s;
constexpr Duration announce_timeout = 5s;

Task<pb::ServiceReport> at_once(pb::ServiceReport report) { co_return report; }

}  // namespace

Task<Status> ClusterView::seek_admission(std::vector<KvStore*> stores, pb::ServiceReport report) {
  std::vector<Membership> memberships;
  for (KvStore* store : stores) {
    WEFT_CO_ASSIGN(memberships.emplace_back(), membership_of(*store));
  }
  WEFT_CO_ASSIGN(const uint64_t map_id, co_await await_admission(memberships, std::move(report)));
  TaskGroup records;
  for (size_t i = 0; i < stores.size(); ++i) {
    if (memberships[i].map_id == 0) records.start(record_admission(*stores[i], map_id));
  }
  co_return co_await records.join();
}

Task<Result<uint64_t>> ClusterView::await_admission(std::vector<Membership> stores,
                                                    pb::ServiceReport report) {
  bool any_new = false;
  for (const Membership& membership : stores) {
    if (membership.map_id == 0) {
      any_new = true;
    } else if (map_id_ == 0 || map_id_ == membership.map_id) {
      map_id_ = membership.map_id;
    } else {
      co_return fail(EINVAL, "the targets of {} have joined different coordinators",
                     name_of(endpoint_.self().id));
    }
  }
  if (!any_new) co_return map_id_;

  // Services start in any order, so the coordinator may be a long time coming.
  Result<pb::AnnounceReply> reply = co_await announce(report);
  if (reply.failed_with(ETIMEDOUT)) log::warning("waiting to join: {}", reply.error().message());
  while (reply.failed_with(ETIMEDOUT)) reply = co_await announce(report);
  if (!reply) co_return fail(reply.error());

  map_id_ = reply->map_id();
  co_return map_id_;
}

void ClusterView::join(std::function<pb::ServiceReport()> report) {
  join([make = std::move(report)] { return at_once(make()); });
}

void ClusterView::join(std::function<Task<pb::ServiceReport>()> report) {
  report_ = std::move(report);
  // NOLINTNEXTLINE(cppcoreguidelines-avoid-capturing-lambda-coroutines): the endpoint keeps it.
  endpoint_.serve(method::report, [this](Caller, pb::Empty) -> Task<Result<pb::ServiceReport>> {
    refresh_soon();  // Whoever asks may be waiting for us to learn of a change.
    co_return completed(co_await report_());
  });
  endpoint_.serve(method::get_map, this, &ClusterView::lend_map);
  endpoint_.open();
  spawn(keep_announcing());
}

pb::ServiceReport ClusterView::completed(pb::ServiceReport report) const {
  report.set_node(raw(endpoint_.self().id));
  report.set_address(endpoint_.transport().address());
  report.set_map_version(map_.version());
  for (const auto& [name, count] : endpoint_.calls_served()) {
    (*report.mutable_requests())[name] += count;
  }
  return report;
}

Task<Result<pb::AnnounceReply>> ClusterView::announce(pb::ServiceReport report) {
  pb::AnnounceRequest request;
  *request.mutable_report() = completed(std::move(report));
  request.set_map_id(map_id_);
  return ask_coordinator(method::announce, std::move(request), announce_timeout);
}

Task<> ClusterView::keep_announcing() {
  std::string last_complaint;
  while (true) {
    const auto reply = co_await announce(co_await report_());
    if (reply) {
      last_complaint.clear();
      if (reply->map_version() > map_.version()) co_await refresh_in_background();
    } else if (std::exchange(last_complaint, reply.error().message()) != reply.error().message()) {
      log::warning("{}", last_complaint);
    }
    if (reply.failed_with(ETIMEDOUT)) spawn(borrow_map());
    // One that was retired must learn that it no longer serves.
    if (reply.failed_with(EMEDIUMTYPE) && map_.version() > 0) co_await refresh_in_background();
    co_await sleep_for(announce_interval);
  }
}

}  // namespace weft
