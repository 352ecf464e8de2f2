#include "tools/check/snapshot.h"

#include "meta/admin_methods.h"
#include "meta/store/keys.h"
#include "meta/transaction/pause.h"

namespace weft::check {
namespace {

namespace key = meta::key;

constexpr Duration map_timeout = 8s;
constexpr Duration shard_timeout = 15s;  // Longer than a fail-over.
constexpr Duration drop_timeout = 1s;
constexpr Duration keep_alive_interval = 10s;
constexpr int max_attempts = 10;
constexpr Duration backoff = 200ms;
constexpr int transactions_per_request = 1024;

pb::SnapshotRequest request_for(uint64_t id) {
  pb::SnapshotRequest request;
  request.set_snapshot(id);
  return request;
}

}  // namespace

Task<Status> Snapshot::with(ClusterView& cluster, std::function<Task<Status>(Snapshot&)> work) {
  Snapshot snapshot(cluster);
  WEFT_CO_TRY(co_await snapshot.take());
  TaskGroup keeper;
  keeper.start(snapshot.keep_alive());
  Status status = co_await snapshot.settle();
  if (status) status = co_await work(snapshot);

  snapshot.in_use_ = false;
  snapshot.finished_.wake_all();
  std::ignore = co_await keeper.join();
  // One that is not dropped expires.
  std::ignore =
      co_await snapshot.tell_all(method::drop_snapshot, request_for(snapshot.id_), drop_timeout);
  co_return status;
}

template <class Request, class Reply>
Task<Status> Snapshot::tell_all(const Method<Request, Reply>& method, Request request,
                                Duration timeout) {
  TaskGroup calls;
  for (const ShardId shard : shards_) {
    calls.start(status_of(cluster_.call(method, shard, request, {.timeout = timeout})));
  }
  co_return co_await calls.join();
}

Task<Status> Snapshot::touch(uint64_t snapshot) {
  pb::ReadRecordsRequest request;
  request.set_snapshot(snapshot);
  request.set_prefix(make_key(key::head_tag));
  return tell_all(method::read_records, std::move(request), shard_timeout);
}

Task<Status> Snapshot::keep_alive() {
  while (in_use_) {
    if (!co_await finished_.wait_until(now() + keep_alive_interval))
      std::ignore = co_await touch(id_);
  }
  co_return {};
}

Task<Status> Snapshot::take() {
  WEFT_CO_TRY(co_await cluster_.refresh(map_timeout));
  const uint32_t count = cluster_.map().shard_count();
  if (count == 0 || std::cmp_not_equal(count, cluster_.map().message().shards_size())) {
    co_return fail(EHOSTUNREACH, R"(shard {} has not joined the cluster; see "weft status")",
                   count);
  }
  for (uint32_t shard = 0; shard < count; ++shard) shards_.push_back(ShardId{shard});

  for (int attempt = 1; attempt <= max_attempts; ++attempt) {
    // So that no shard is paused for the sake of one that is down.
    WEFT_CO_TRY(co_await touch(0));
    id_ = random_u64() | 1;
    const Status taken = co_await try_to_take();
    if (taken) co_return co_await check_no_shard_joined();
    std::ignore = co_await tell_all(method::drop_snapshot, request_for(id_), drop_timeout);
    if (!taken.failed_with(EAGAIN) && !taken.failed_with(ETIMEDOUT)) co_return taken;
    co_await sleep_for(Duration(random_u64() % (attempt * backoff).count()));
  }
  co_return fail(ETIMEDOUT, R"(the shards could not be paused together; see "weft status")");
}

// Names that lead to a shard which the snapshot lacks would look as if they led nowhere.
Task<Status> Snapshot::check_no_shard_joined() {
  WEFT_CO_TRY(co_await cluster_.refresh(map_timeout));
  if (std::cmp_equal(shards_.size(), cluster_.map().message().shards_size())) co_return {};
  std::ignore = co_await tell_all(method::drop_snapshot, request_for(id_), drop_timeout);
  co_return fail(EAGAIN, "a shard has just joined the cluster; try again");
}

// No shard may resume before all have theirs, or a later snapshot could have part of what it leads.
Task<Status> Snapshot::try_to_take() {
  for (const auto* step :
       {&method::pause_commits, &method::take_snapshot, &method::resume_commits}) {
    WEFT_CO_TRY(co_await tell_all(*step, request_for(id_), meta::Pause::longest));
  }
  co_return {};
}

Task<Status> Snapshot::settle() {
  WEFT_CO_ASSIGN(pending_, co_await list_pending(id_));
  std::map<ShardId, std::vector<uint64_t>> decided;
  for (const auto& [shard, tag, transaction] : pending_) {
    const Pending decision{home_of(InodeId{transaction}), key::decision_tag, transaction};
    if (tag == key::intent_tag && pending_.contains(decision))
      decided[shard].push_back(transaction);
  }
  for (auto& [shard, left] : decided) {
    while (!left.empty()) {
      pb::SettleRequest request;
      request.set_snapshot(id_);
      for (; !left.empty() && request.transactions_size() < transactions_per_request;
           left.pop_back()) {
        request.add_transactions(left.back());
      }
      WEFT_CO_ASSIGN(const auto reply, co_await cluster_.call(method::settle_snapshot, shard,
                                                              request, {.timeout = shard_timeout}));
      for (const uint64_t failed : reply.failed()) failed_.insert({shard, key::intent_tag, failed});
    }
  }
  co_return {};
}

Task<Result<std::set<Snapshot::Pending>>> Snapshot::list_pending(uint64_t snapshot) {
  std::set<Pending> found;
  for (const ShardId shard : shards_) {
    for (const char tag : {key::intent_tag, key::decision_tag}) {
      const auto note = [&](std::string_view stored, std::string_view /*value*/) {
        if (key::is_numbered(stored)) found.insert({shard, tag, key_number(stored, 0)});
        return Status();
      };
      WEFT_CO_TRY(co_await read(shard, snapshot, make_key(tag), true, note));
    }
  }
  co_return found;
}

Task<Result<std::set<Snapshot::Pending>>> Snapshot::still_pending() {
  if (pending_.empty()) co_return pending_;
  WEFT_CO_ASSIGN(const auto live, co_await list_pending(0));
  std::erase_if(pending_, [&live](const Pending& pending) { return !live.contains(pending); });
  co_return pending_;
}

Task<Status> Snapshot::scan(ShardId shard, std::string prefix, Visitor visit) {
  return read(shard, id_, std::move(prefix), false, std::move(visit));
}

Task<Status> Snapshot::read(ShardId shard, uint64_t snapshot, std::string prefix, bool keys_only,
                            Visitor visit) {
  pb::ReadRecordsRequest request;
  request.set_snapshot(snapshot);
  request.set_prefix(std::move(prefix));
  request.set_keys_only(keys_only);
  while (true) {
    WEFT_CO_ASSIGN(const auto page, co_await cluster_.call(method::read_records, shard, request,
                                                           {.timeout = shard_timeout}));
    for (const auto& record : page.records()) {
      if (record.key() < request.from() || !record.key().starts_with(request.prefix())) {
        co_return fail(EPROTO, "shard {} lists its records out of order", raw(shard));
      }
      request.set_from(record.key() + '\0');
      WEFT_CO_TRY(visit(record.key(), record.value()));
    }
    if (!page.more() || page.records().empty()) co_return {};
  }
}

}  // namespace weft::check
