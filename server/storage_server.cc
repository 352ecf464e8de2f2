#include "server/storage_server.h"

#include <set>

#include "common/proto/storage_methods.h"
#include "common/runtime/reactor_thread.h"
#include "server/service/request_checks.h"
#include "server/target_set.h"

namespace weft {
namespace {

// Decoded records take this share of the index's memory budget, on top of it.
constexpr uint64_t cache_share = 4;

using Target = StorageServer::Target;
using Share = StorageServer::Share;

Result<size_t> count_targets(std::vector<Target> all, const std::vector<Share>& others) {
  for (const Share& share : others) std::ranges::copy(share.targets, std::back_inserter(all));
  std::set<TargetId> ids;
  for (const Target& target : all) {
    if (!ids.insert(target.id).second) {
      return fail(EINVAL, "target {} is listed twice", raw(target.id));
    }
  }
  return ids.size();
}

// These two run on another reactor.
Task<Result<TargetSet*>> open_share(Share share, Settings settings, uint64_t cache_bytes) {
  WEFT_CO_ASSIGN(auto targets, co_await TargetSet::open(share.reactor.view, share.targets, settings,
                                                        cache_bytes));
  co_return share.reactor.thread->keep(std::move(targets));
}

Task<Result<pb::ServiceReport>> report_share(const ClusterView* view, const TargetSet* targets) {
  pb::ServiceReport report;
  targets->add_to(report);
  co_return view->completed(std::move(report));
}

}  // namespace

StoreIdentity StorageServer::identity(const std::string& cluster, TargetId target) {
  return {.cluster = cluster,
          .owner = fmt::format("target {}", raw(target)),
          .format_version = ChunkStore::format_version};
}

Task<Result<std::unique_ptr<StorageServer>>> StorageServer::start(ClusterView* cluster,
                                                                  std::vector<Target> targets,
                                                                  Settings settings,
                                                                  pb::ServiceReport about,
                                                                  std::vector<Share> others) {
  std::unique_ptr<StorageServer> server(new StorageServer(*cluster, std::move(about)));
  WEFT_CO_TRY(co_await server->open(std::move(targets), std::move(others), settings));
  WEFT_CO_TRY(co_await server->join());
  co_return server;
}

StorageServer::StorageServer(ClusterView& cluster, pb::ServiceReport about)
    : cluster_(cluster), about_(std::move(about)) {}

StorageServer::~StorageServer() = default;

Task<Status> StorageServer::open(std::vector<Target> own, std::vector<Share> others,
                                 Settings settings) {
  WEFT_CO_ASSIGN(const size_t count, count_targets(own, others));
  const uint64_t cache_bytes = settings.storage_index_memory / cache_share / count;

  TaskGroup openings;
  others_.resize(others.size());
  for (size_t i = 0; i < others.size(); ++i) {
    openings.start(open_other(&others_[i], std::move(others[i]), settings, cache_bytes));
  }
  openings.start(open_own(std::move(own), settings, cache_bytes));
  co_return co_await openings.join();
}

Task<Status> StorageServer::open_own(std::vector<Target> targets, Settings settings,
                                     uint64_t cache_bytes) {
  WEFT_CO_ASSIGN(own_,
                 co_await TargetSet::open(&cluster_, std::move(targets), settings, cache_bytes));
  co_return {};
}

Task<Status> StorageServer::open_other(Other* other, Share share, Settings settings,
                                       uint64_t cache_bytes) {
  other->reactor = share.reactor;
  WEFT_CO_ASSIGN(other->targets, co_await share.reactor.thread->run(
                                     std::bind_front(open_share, share, settings, cache_bytes)));
  co_return {};
}

template <class Member, class... Arguments>
Task<Status> StorageServer::on_each(Member member, Arguments... arguments) {
  TaskGroup calls;
  for (const auto& [reactor, targets] : others_) {
    calls.start(reactor.thread->run(std::bind_front(member, targets, arguments...)));
  }
  calls.start(std::invoke(member, own_, arguments...));
  co_return co_await calls.join();
}

Task<Status> StorageServer::join() {
  std::vector<Membership> stores = own_->memberships();
  for (const Other& other : others_) {
    std::ranges::copy(other.targets->memberships(), std::back_inserter(stores));
  }
  WEFT_CO_ASSIGN(const uint64_t map_id,
                 co_await cluster_.await_admission(std::move(stores), co_await report()));
  WEFT_CO_TRY(co_await on_each(&TargetSet::remember, map_id));

  for (const Other& other : others_) {
    cluster_.share_with(other.reactor);
    other.reactor.thread->post([other] {
      other.targets->serve();
      other.reactor.view->endpoint().open();
    });
  }
  own_->serve();
  cluster_.endpoint().serve(method::fence, this, &StorageServer::fence);
  cluster_.join(std::bind_front(&StorageServer::report, this));
  co_return {};
}

Task<pb::ServiceReport> StorageServer::report() {
  std::vector<Task<Result<pb::ServiceReport>>> asked;
  asked.reserve(others_.size());
  for (const auto& [reactor, targets] : others_) {
    asked.push_back(reactor.thread->run(std::bind_front(report_share, reactor.view, targets)));
  }
  const auto shares = co_await gather(std::move(asked));

  pb::ServiceReport report = about_;
  own_->add_to(report);
  for (const pb::ServiceReport& share : *shares) {
    report.add_other_addresses(share.address());
    report.mutable_targets()->MergeFrom(share.targets());
    for (const auto& [name, count] : share.requests()) (*report.mutable_requests())[name] += count;
  }
  std::ranges::sort(*report.mutable_targets(), {}, &pb::TargetReport::id);
  co_return report;
}

// One request covers the whole server, so it does not matter how an earlier life dealt its targets.
Task<Result<pb::Empty>> StorageServer::fence(Caller /*caller*/, pb::FenceRequest request) {
  WEFT_CO_TRY(check_request(request));
  // A target that joined since then may have been healed before this fence could be passed on.
  WEFT_CO_TRY(co_await cluster_.catch_up(request.map_version()));
  if (request.map_version() < cluster_.map().version())
    co_return fail(EREMCHG, "the cluster map has changed");
  WEFT_CO_TRY(co_await on_each(&TargetSet::fence, SessionId{request.session()}));
  co_return pb::Empty();
}

Task<Status> StorageServer::stop() { return on_each(&TargetSet::stop); }

}  // namespace weft
