#include "meta/replication/copy.h"

namespace weft::meta {
namespace {

constexpr size_t max_round_size = 256 * mib;

}  // namespace

void Copy::serve() {
  cluster.endpoint().serve(method::follow_shard, this, &Copy::follow);
  cluster.endpoint().serve(method::sync_copy, this, &Copy::sync);
}

const pb::Copies* Copy::copies() const {
  const pb::ClusterMap::Server* self = cluster.map().server(cluster.endpoint().self().id);
  return self != nullptr && self->incarnation() == incarnation ? cluster.map().copies_of(shard)
                                                               : nullptr;
}

bool Copy::leads() const {
  const pb::Copies* known = copies();
  return known != nullptr && known->members(0) == holder();
}

Status Copy::watch(Status status) {
  if (status.failed_with(EIO)) health_ = status;
  return status;
}

Task<Status> Copy::check_follows(const pb::FollowShardRequest& request) {
  std::ignore = co_await cluster.catch_up(request.map_version());
  const pb::Copies* known = copies();
  if (known != nullptr && known->epoch() == request.epoch() && takes_writes(*known, holder()) &&
      !leads())
    co_return {};
  co_return fail(EREMCHG, "meta {} does not follow shard {} in epoch {}", holder(), raw(shard),
                 request.epoch());
}

Task<Result<pb::FollowShardReply>> Copy::follow(Caller /*caller*/, pb::FollowShardRequest request) {
  WEFT_CO_TRY(co_await check_follows(request));
  if (std::exchange(round_epoch_, request.epoch()) != request.epoch()) round_.clear();
  if (round_.size() >= max_round_size) co_return fail(EMSGSIZE, "a round of changes is too large");
  round_ += request.piece();
  pb::FollowShardReply reply;
  if (request.more()) co_return reply;

  pb::Round round;
  if (!round.ParseFromString(std::exchange(round_, {})))
    co_return fail(EBADMSG, "a round of changes is malformed");
  for (const pb::StoreBatch& batch : round.batches()) WEFT_CO_TRY(watch(apply(batch, store)));
  if (round.has_compared()) {
    WEFT_CO_ASSIGN(const uint64_t digest, digest_of(store, round.compared()));
    reply.set_digest(digest);
  } else if (round.batches().empty()) {
    WEFT_CO_ASSIGN(*reply.mutable_position(), position_of(store));
  }
  co_return reply;
}

Task<Result<pb::FollowShardReply>> Copy::sync(Caller /*caller*/, pb::FollowShardRequest request) {
  WEFT_CO_TRY(co_await check_follows(request));
  WEFT_CO_TRY(watch(co_await store.sync()));
  co_return pb::FollowShardReply();
}

}  // namespace weft::meta
