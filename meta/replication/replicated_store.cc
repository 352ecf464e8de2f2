#include "meta/replication/replicated_store.h"

#include "common/cluster/copies_edits.h"
#include "common/proto/cluster_methods.h"
#include "common/runtime/fault_points.h"
#include "common/runtime/log.h"

namespace weft::meta {
namespace {

constexpr size_t piece_size = 60 * kib;
constexpr Duration retry_interval = 200ms;

bool same(const pb::LogPosition& one, const pb::LogPosition& other) {
  return one.primary() != 0 && one.primary() == other.primary() &&
         one.sequence() == other.sequence();
}

}  // namespace

Status ReplicatedStore::start() {
  WEFT_ASSIGN(position_, position_of(copy_.store));
  note_map();
  spawn(keep_healing());
  return {};
}

void ReplicatedStore::note_map() {
  healing_.wake_all();
  if (!copy_.leads()) {
    epoch_ = 0;
    return;
  }
  const pb::Copies& copies = *copy_.copies();
  for (const FollowerRef& follower : followers_)
    follower->joining = lists(copies.joining(), follower->holder);
  if (std::exchange(epoch_, copies.epoch()) == copies.epoch()) return;
  broken_.reset();
  followers_.clear();
  for (const uint32_t holder : holders_of(copies)) {
    if (holder == copy_.holder()) continue;
    followers_.push_back(std::make_shared<Follower>(
        Follower{.holder = holder, .epoch = epoch_, .joining = lists(copies.joining(), holder)}));
  }
  if (followers_.empty()) log_.clear();
  for (const FollowerRef& follower : followers_) spawn(keep_feeding(follower));
  work_.wake_all();
  progress_.wake_all();
}

Status ReplicatedStore::write(const Batch& batch) {
  if (followers_.empty()) {
    // The stored position goes stale, which is harmless: whoever comes next is compared in full.
    WEFT_TRY(copy_.watch(copy_.store.write(batch)));
    ++written_;
    return {};
  }
  pb::LogPosition next;
  next.set_primary(self_);
  next.set_sequence(written_ + 1);
  Batch positioned = batch;
  positioned.put(std::string(position_key), next.SerializeAsString());
  WEFT_TRY(copy_.watch(copy_.store.write(positioned)));

  pb::Round round;
  *round.add_batches() = encode(positioned);
  log_.push_back({.before = std::exchange(position_, next), .round = round.SerializeAsString()});
  ++written_;
  work_.wake_all();
  return {};
}

Task<> ReplicatedStore::confirmed() {
  const uint64_t count = written_;
  for (const Instant since = now();; co_await progress_.wait()) {
    // With a failed drive, the caller does better to wait for the next primary than to hear of it.
    const bool replaceable =
        std::ranges::any_of(followers_, [](const auto& one) { return !one->joining; });
    bool all = epoch_ != 0 && !broken_ && (copy_.health() || !replaceable);
    for (const FollowerRef& follower : followers_) {
      if (follower->vouched_until < since + (vouch_life / 2)) {
        follower->asked = true;
        work_.wake_all();
      }
      all &= follower->confirmed >= count && follower->vouched_until > since;
    }
    if (all) co_return;
  }
}

Task<Status> ReplicatedStore::sync() {
  const uint64_t count = written_;
  WEFT_CO_TRY(copy_.watch(co_await copy_.store.sync()));
  while (true) {
    co_await confirmed();
    const uint64_t epoch = epoch_;
    TaskGroup syncs;
    for (const FollowerRef& follower : followers_) {
      if (follower->synced < count) syncs.start(sync_follower(follower, count));
    }
    if (co_await syncs.join() && epoch == epoch_) co_return {};
  }
}

Task<Status> ReplicatedStore::sync_follower(FollowerRef follower, uint64_t count) {
  WEFT_CO_TRY(co_await call(*follower, method::sync_copy, {}));
  follower->synced = std::max(follower->synced, count);
  co_return {};
}

// A call that fails may yet run, after later ones. So it ends the epoch.
Task<Result<pb::FollowShardReply>> ReplicatedStore::call(
    const Follower& follower, const Method<pb::FollowShardRequest, pb::FollowShardReply>& method,
    pb::FollowShardRequest request) {
  if (!is_current(follower)) co_return fail(EREMCHG);
  request.set_epoch(follower.epoch);
  request.set_map_version(copy_.cluster.map().version());
  auto reply = co_await copy_.cluster.endpoint().call(
      method, node_id(Role::meta, follower.holder), request,
      {.timeout = 2 * settings_.failure_timeout,
       .wanted = [this, &follower] { return is_current(follower); }});
  if (!reply) drop(follower, reply.error());
  if (!is_current(follower)) co_return fail(EREMCHG);
  co_return reply;
}

void ReplicatedStore::drop(const Follower& follower, const Error& why) {
  if (!is_current(follower)) return;
  log::warning("shard {} leaves meta {} behind: {}", raw(copy_.shard), follower.holder,
               why.message());
  if (why.code != EREMCHG) probation_end_ = now() + probation;
  broken_ = follower.holder;
  healing_.wake_all();
}

Task<> ReplicatedStore::keep_feeding(FollowerRef follower) {
  Status status = co_await attach(*follower);
  progress_.wake_all();
  while (status && is_current(*follower)) {
    if (follower->confirmed < written_ || follower->asked || follower->uncompared ||
        follower->differing) {
      status = co_await feed(*follower);
      progress_.wake_all();
    } else {
      co_await work_.wait();
    }
  }
  if (!status) drop(*follower, status.error());
}

// A member goes on from where it is. One that is joining takes what is written from now on, and
// the rest range by range.
Task<Status> ReplicatedStore::attach(Follower& follower) {
  WEFT_CO_ASSIGN(const auto reply, co_await send(follower, ""));
  if (follower.joining) {
    follower.confirmed = written_;
    follower.uncompared = "";
    co_return write({});  // Gives both a position.
  }
  const auto next = std::ranges::find_if(
      log_, [&](const Entry& entry) { return same(entry.before, reply.position()); });
  if (next == log_.end() && !same(position_, reply.position())) {
    reached(FaultPoint::shard_log_diverged);
    co_return fail(EREMCHG, "its log ends elsewhere than ours");
  }
  if (next != log_.end()) reached(FaultPoint::shard_log_resumed);
  follower.confirmed = written_ - (log_.end() - next);
  follower.equal = true;
  healing_.wake_all();
  co_return {};
}

// One round: all that has been written since the last, and then one step of a comparison.
Task<Status> ReplicatedStore::feed(Follower& follower) {
  const uint64_t count = written_;
  std::string bytes;
  for (size_t i = follower.confirmed - trimmed(); i < log_.size(); ++i) bytes += log_[i].round;

  pb::Round step;
  uint64_t digest = 0;
  if (const auto differing = std::exchange(follower.differing, std::nullopt)) {
    reached(FaultPoint::shard_range_healed);
    WEFT_CO_ASSIGN(*step.add_batches(), copy_of(copy_.store, *differing));
  }
  if (follower.uncompared) {
    WEFT_CO_ASSIGN(*step.mutable_compared(), next_range(copy_.store, *follower.uncompared));
    WEFT_CO_ASSIGN(digest, digest_of(copy_.store, step.compared()));
  }
  WEFT_CO_ASSIGN(const auto reply, co_await send(follower, bytes + step.SerializeAsString()));

  if (step.has_compared()) {
    if (reply.digest() != digest) follower.differing = step.compared();
    follower.uncompared = step.compared().end();
    if (follower.uncompared->empty()) follower.uncompared.reset();
  }
  if (!follower.uncompared && !follower.differing && !std::exchange(follower.equal, true))
    healing_.wake_all();
  follower.confirmed = count;
  const uint64_t everywhere = std::ranges::min(followers_, {}, &Follower::confirmed)->confirmed;
  while (trimmed() < everywhere) log_.pop_front();
  co_return {};
}

Task<Result<pb::FollowShardReply>> ReplicatedStore::send(Follower& follower, std::string round) {
  for (size_t done = 0;; done += piece_size) {
    pb::FollowShardRequest request;
    request.set_piece(round.substr(done, piece_size));
    request.set_more(done + piece_size < round.size());
    const Instant asked = now();
    WEFT_CO_ASSIGN(auto reply, co_await call(follower, method::follow_shard, request));
    follower.vouched_until = asked + vouch_life;
    follower.asked = false;
    if (!request.more()) co_return reply;
  }
}

Task<> ReplicatedStore::keep_healing() {
  while (true) {
    while (epoch_ == 0 || (!broken_ && is_in_sync(*copy_.copies()) && is_at_home(*copy_.copies())))
      co_await healing_.wait();
    const uint64_t epoch = epoch_;
    if (std::optional<pb::CopiesEdit> edit = co_await next_edit()) {
      edit->set_shard(raw(copy_.shard));
      edit->set_epoch(epoch);
      pb::EditCopiesRequest request;
      *request.add_edits() = *std::move(edit);
      const Status edited = co_await copy_.cluster.edit_copies(std::move(request));
      if (!edited)
        log::warning("shard {} waits for a coordinator: {}", raw(copy_.shard),
                     edited.error().message());
    }
    if (epoch == epoch_) co_await healing_.wait_until(now() + retry_interval);
  }
}

Task<std::optional<pb::CopiesEdit>> ReplicatedStore::next_edit() {
  pb::CopiesEdit edit;
  const pb::Copies copies = *copy_.copies();
  if (broken_) {
    edit.set_action(pb::CopiesEdit::DROP);
    edit.add_holders(*broken_);
    co_return edit;
  }
  for (const uint32_t home : copies.homes()) {
    const NodeId node = node_id(Role::meta, home);
    const pb::ClusterMap::Server* server = copy_.cluster.map().server(node);
    if (takes_writes(copies, home) || server == nullptr || server->down() || now() < probation_end_)
      continue;
    if (co_await copy_.cluster.endpoint().call(method::report, node, {}, {.timeout = vouch_time}))
      edit.add_holders(home);
  }
  if (!edit.holders().empty()) {
    edit.set_action(pb::CopiesEdit::INVITE);
    co_return edit;
  }
  if (broken_ || copies.compared() || !std::ranges::all_of(followers_, &Follower::equal))
    co_return std::nullopt;

  // Not through sync(), which would wait for us if a follower failed.
  TaskGroup syncs;
  for (const FollowerRef& follower : followers_)
    syncs.start(sync_follower(follower, follower->confirmed));
  if (!co_await syncs.join()) co_return std::nullopt;
  edit.set_action(pb::CopiesEdit::HEALED);
  co_return edit;
}

}  // namespace weft::meta
