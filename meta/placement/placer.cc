#include "meta/placement/placer.h"

#include "common/proto/cluster_methods.h"
#include "common/runtime/log.h"

namespace weft::meta {
namespace {

constexpr Duration fetch_interval = 1s;  // As often as servers announce.
constexpr Duration fetch_timeout = 1s;
constexpr Duration figures_life = 10s;

}  // namespace

Task<> Placer::want_figures() {
  if (fetched_at_ && now() - *fetched_at_ > figures_life) {
    fetched_at_.reset();
    figures_ = {};
  }
  if (!fetching_ && (!tried_at_ || now() - *tried_at_ >= fetch_interval)) {
    fetching_ = true;
    spawn(renew());
  }
  while (fetching_ && !fetched_at_ && !failing_) co_await fetched_.wait();
}

Task<> Placer::renew() {
  Result<Figures> fresh = co_await fetch();
  if (!fresh && !failing_) {
    log::warning("cannot fetch the figures for placement: {}", fresh.error().message());
  }
  failing_ = !fresh;
  if (fresh) {
    figures_ = *std::move(fresh);
    fetched_at_ = now();
  }
  tried_at_ = now();
  fetching_ = false;
  fetched_.wake_all();
}

Task<Result<Figures>> Placer::fetch() {
  Figures figures;
  pb::LoadsRequest request;
  for (const Instant deadline = now() + fetch_timeout; now() < deadline;) {
    WEFT_CO_ASSIGN(const pb::Loads page,
                   co_await cluster_.ask_coordinator(method::get_loads, request, fetch_timeout));
    for (const pb::Loads::Target& target : page.targets()) {
      figures.free_bytes.set(TargetId{target.id()}, target.free_bytes());
      figures.target_load.set(TargetId{target.id()}, target.bytes_per_second());
    }
    for (const pb::Loads::Shard& shard : page.shards()) {
      figures.shard_load.set(ShardId{shard.id()}, shard.requests_per_second());
    }
    if (!page.has_next_target()) co_return figures;
    request.set_first_target(page.next_target());
  }
  co_return fail(ETIMEDOUT, "the coordinator is slow to give them");
}

}  // namespace weft::meta
