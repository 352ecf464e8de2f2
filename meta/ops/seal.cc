#include "meta/store/seal.h"

#include "common/proto/seal_methods.h"
#include "meta/ops/ops.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

using Wish = pb::SealWish;

// A kernel counts a timeout from when it gets to the reply, and in jiffies.
constexpr Duration timeout_slack = 500ms;

// One request's changes.
struct Sealing {
  Wish wish;
  std::vector<InodeId> inodes;

  // Lasts until the change is synced: no kernel may count on a seal that a power cut could take.
  std::optional<Leases::Embargo> embargo;
};

Status check_request(const Shard& shard, const pb::SealRequest& request) {
  if (!Wish::Action_IsValid(request.wish().action())) return fail(EINVAL, "the action is unknown");
  if (request.wish().cache_seconds() > max_seal_cache_seconds) {
    return fail(EINVAL, "the cache time is at most {} s", max_seal_cache_seconds);
  }
  const auto is_ours = [&shard](uint64_t id) { return home_of(InodeId{id}) == shard.id; };
  if (request.inodes_size() > max_inodes_per_seal ||
      !std::ranges::all_of(request.inodes(), is_ours)) {
    return fail(EINVAL, "a shard seals up to {} of its own inodes at once", max_inodes_per_seal);
  }
  return {};
}

// Nothing if it is gone, or has no name left.
Result<std::optional<pb::Inode>> if_named(Result<pb::Inode> inode) {
  if (!inode && !inode.failed_with(ESTALE)) return fail(inode.error());
  if (!inode || inode->links() == 0) return std::nullopt;
  return *std::move(inode);
}

// A directory is always sealed again, in case a repair has given it a new partition.
bool needs_change(const Wish& wish, const pb::Inode& inode) {
  if (wish.action() != Wish::SEAL) return wish.action() == Wish::UNSEAL && inode.sealed();
  return S_ISDIR(inode.mode()) || !inode.sealed() || inode.cache_seconds() < wish.cache_seconds();
}

// Neither time is ever shortened, since a kernel may be counting on it.
void apply_wish(const Wish& wish, pb::Inode& inode) {
  if (wish.action() == Wish::SEAL) {
    inode.set_sealed(true);
    inode.set_cache_seconds(std::max(inode.cache_seconds(), wish.cache_seconds()));
    return;
  }
  if (inode.cache_seconds() > 0) {
    const pb::Time until = file_time_now((inode.cache_seconds() * 1s) + timeout_slack);
    *inode.mutable_immutable_until() = later_of(inode.immutable_until(), until);
  }
  inode.clear_sealed();
  inode.clear_cache_seconds();
}

// Writers publish what they have buffered, and get no new hold while the guard lives.
Answer<std::unique_ptr<KeyLocks::Guard>> stop_writers(Shard* shard, std::vector<InodeId> inodes) {
  const Instant deadline = shard->deadline();
  WEFT_CO_TRY(co_await shard->sessions.await_reclaims(deadline));
  Claims queues;
  for (const InodeId id : inodes) queues.add(make_key(writer_queue_tag, id), Claim::exclusive);
  auto turn = co_await shard->key_locks.acquire(std::move(queues), deadline);
  if (!turn) co_return fail(ETIMEDOUT, "other clients are still writing a file");
  TaskGroup recalls;
  for (const InodeId id : inodes) recalls.start(shard->holds.recall_for_seal(id, deadline));
  WEFT_CO_TRY(co_await recalls.join());
  co_return std::move(turn);
}

// `planned` has each inode's number of partitions, which a split may have changed since.
Status change_inodes(Shard* shard, Sealing* sealing, const std::map<InodeId, int>& planned,
                     Edit& edit) {
  for (const auto& [id, partitions] : planned) {
    const Result<pb::Inode*> inode = edit.inode(id);
    if (!inode) return inode.failed_with(ESTALE) ? fail(EAGAIN) : fail(inode.error());
    if ((*inode)->links() == 0 || (*inode)->partitions().ranges_size() != partitions) {
      return fail(EAGAIN);
    }
    apply_wish(sealing->wish, **inode);
  }
  sealing->embargo.emplace(shard->leases, edit.leases);
  return {};
}

Answer<Plan> plan_seal(Shard* shard, Sealing* sealing) {
  Plan plan;
  std::map<InodeId, int> planned;
  for (const InodeId id : sealing->inodes) {
    WEFT_CO_ASSIGN(auto inode, if_named(co_await find_inode(shard, id)));
    if (!inode) continue;
    apply_wish(sealing->wish, *inode);
    planned[id] = inode->partitions().ranges_size();
    plan.claims.add(key::inode(id), Claim::exclusive);
    for (const auto& range : inode->partitions().ranges()) {
      pb::Change change;
      auto& step = *change.mutable_seal_partition();
      step.set_directory(raw(id));
      step.set_sealed(inode->sealed());
      if (inode->has_immutable_until()) *step.mutable_immutable_until() = inode->immutable_until();
      plan.add(ShardId{range.shard()}, std::move(change));
    }
  }
  plan.update = std::bind_front(change_inodes, shard, sealing, std::move(planned));
  co_return plan;
}

Task<Status> carry_out(Shard* shard, Sealing* sealing) {
  std::unique_ptr<KeyLocks::Guard> writers_stopped;
  std::optional<Leases::Embargo> loans_stopped;
  if (sealing->wish.action() == Wish::SEAL) {
    WEFT_CO_ASSIGN(writers_stopped, co_await stop_writers(shard, sealing->inodes));
  } else {
    // Before planning, since the plan tells a directory's partitions when its last loan will end.
    std::set<LeaseKey> leases;
    for (const InodeId id : sealing->inodes) leases.insert(LeaseKey::attributes(id));
    co_await shard->sessions.await_old_leases();
    co_await loans_stopped.emplace(shard->leases, std::move(leases)).recall(SessionId{});
  }
  // As the shard's own work, so that the client that asked is recalled like any other.
  WEFT_CO_TRY(co_await shard->leader.mutate({}, std::bind_front(plan_seal, shard, sealing)));
  co_return co_await shard->store.sync();
}

uint64_t milliseconds_until(const pb::Time& time) {
  const pb::Time present = file_time_now();
  const auto left = ((time.seconds() - present.seconds()) * 1s) +
                    ((int64_t{time.nanoseconds()} - int64_t{present.nanoseconds()}) * 1ns);
  return std::max<int64_t>(std::chrono::ceil<std::chrono::milliseconds>(left).count(), 0);
}

void count(const pb::Inode& inode, pb::SealTally& tally) {
  if (S_ISDIR(inode.mode())) {
    tally.set_directories(tally.directories() + 1);
  } else {
    tally.set_files(tally.files() + 1);
  }
  if (S_ISREG(inode.mode())) tally.set_bytes(tally.bytes() + inode.size());
  if (inode.sealed()) {
    tally.set_sealed(tally.sealed() + 1);
  } else if (is_immutable(inode)) {
    tally.set_unsealing(tally.unsealing() + 1);
    tally.set_wait_ms(std::max(tally.wait_ms(), milliseconds_until(inode.immutable_until())));
  }
}

}  // namespace

Answer<pb::SealReply> seal(Shard* shard, Caller caller, pb::SealRequest request) {
  WEFT_CO_TRY(check_request(*shard, request));
  WEFT_CO_TRY(shard->sessions.live(caller.session));
  pb::SealReply reply;
  Sealing sealing;
  sealing.wish = request.wish();
  for (const uint64_t id : request.inodes()) {
    WEFT_CO_ASSIGN(const auto inode, if_named(co_await find_inode(shard, InodeId{id})));
    if (!inode || !needs_change(sealing.wish, *inode)) continue;
    if (request.user() == 0 || request.user() == inode->uid()) {
      sealing.inodes.push_back(InodeId{id});
    } else {
      reply.add_refused(id);
    }
  }
  if (!sealing.inodes.empty()) WEFT_CO_TRY(co_await carry_out(shard, &sealing));

  for (const uint64_t id : request.inodes()) {
    WEFT_CO_ASSIGN(const auto inode, if_named(shard->store.inode(InodeId{id})));
    if (inode) count(*inode, *reply.mutable_tally());
  }
  co_return reply;
}

}  // namespace weft::meta
