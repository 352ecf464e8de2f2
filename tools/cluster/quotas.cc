#include "tools/cluster/quotas.h"

#include "common/proto/quota_methods.h"

namespace weft {
namespace {

constexpr Duration longest_poll = 500ms;

template <class Request, class Reply>
Task<Result<std::vector<Reply>>> ask_all(ClusterView* cluster, Method<Request, Reply> method,
                                         const Request& request) {
  std::vector<Task<Result<Reply>>> calls;
  calls.reserve(cluster->map().shard_count());
  for (uint32_t shard = 0; shard < cluster->map().shard_count(); ++shard) {
    calls.push_back(cluster->call(method, ShardId{shard}, request));
  }
  return gather(std::move(calls));
}

// Work passes from shard to shard, so only two equal rounds show that none is left.
Task<Status> await_labelling(ClusterView* cluster, std::function<void(uint64_t)> progress) {
  std::optional<uint64_t> first;
  uint64_t last = 0;
  bool was_idle = false;
  Instant moved_at = now();
  for (Duration pause = 1ms;; pause = std::min(2 * pause, longest_poll)) {
    WEFT_CO_ASSIGN(const auto reports,
                   co_await ask_all(cluster, method::get_labelling, pb::Empty()));
    uint64_t done = 0;
    uint64_t left = 0;
    for (const pb::LabellingReport& report : reports) {
      done += report.names_done();
      left += report.partitions_left();
    }
    const bool moved = std::exchange(last, done) != done;
    if (std::exchange(was_idle, left == 0) && left == 0 && !moved) co_return {};
    first = std::min(first.value_or(done), done);
    if (moved) moved_at = now();
    if (now() - moved_at > cluster->endpoint().timeout()) {
      co_return fail(ETIMEDOUT, R"(the shards make no headway with its files; see "weft status")");
    }
    if (left == 0) continue;
    if (progress) progress(done - *first);
    co_await sleep_for(pause);
  }
}

// In the first round each shard tells of its share, and in the second it learns the others'.
Task<Status> spread(ClusterView* cluster, uint64_t account) {
  pb::AccountRequest request;
  request.set_account(account);
  WEFT_CO_TRY(co_await ask_all(cluster, method::get_standing, request));
  co_return co_await status_of(ask_all(cluster, method::get_standing, request));
}

}  // namespace

Task<Result<pb::Standing>> set_quota(ClusterView* cluster, pb::SetQuotaRequest request,
                                     std::function<void(uint64_t)> progress) {
  WEFT_CO_TRY(co_await cluster->refresh());
  WEFT_CO_ASSIGN(pb::Standing standing,
                 co_await cluster->call(method::set_quota, registry_shard, request));
  standing.clear_used();  // It is one shard's.
  Status done;
  if (request.has_directory()) done = co_await await_labelling(cluster, std::move(progress));
  if (done) done = co_await spread(cluster, standing.account());
  if (done) co_return standing;
  co_return fail(done.error().code, "it is recorded, but not yet in force everywhere: {}",
                 done.error().message());
}

}  // namespace weft
