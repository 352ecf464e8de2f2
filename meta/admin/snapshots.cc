#include "meta/admin/snapshots.h"

#include "meta/admin/overlay.h"
#include "meta/store/keys.h"
#include "meta/transaction/change.h"

namespace weft::meta {
namespace {

constexpr size_t max_snapshots = 8;
constexpr Duration idle_life = 1min;
constexpr size_t page_size = 56 * kib;
constexpr size_t framing_per_record = 16;

Status carry_out(Store& store, uint64_t transaction) {
  const std::string key = make_key(key::intent_tag, transaction);
  WEFT_ASSIGN(const auto intent, get_record<pb::Intent>(store.records(), key));
  if (!intent) return {};
  Edit edit(store);
  for (const pb::Change& change : intent->changes()) WEFT_TRY(apply(change, edit));
  edit.batch.erase(key);
  return edit.commit();
}

}  // namespace

Task<Result<pb::Empty>> Snapshots::pause(Caller /*caller*/, pb::SnapshotRequest request) {
  if (request.snapshot() == 0) co_return fail(EINVAL, "a snapshot needs a number");
  if (!pause_.begin(request.snapshot())) co_return fail(EAGAIN);
  co_return pb::Empty();
}

Task<Result<pb::Empty>> Snapshots::take(Caller /*caller*/, pb::SnapshotRequest request) {
  const uint64_t id = request.snapshot();
  if (!pause_.holds(id) || snapshots_.contains(id)) co_return fail(EAGAIN);
  if (snapshots_.size() == max_snapshots) {
    co_return fail(EBUSY, "shard {} already serves {} checks and backups; try again in a minute",
                   raw(store_.shard()), max_snapshots);
  }
  WEFT_CO_ASSIGN(auto records, store_.records().snapshot());
  snapshots_[id] = {.records = std::make_unique<Overlay>(std::move(records)), .used_at = now()};
  spawn(expire(id));
  co_return pb::Empty();
}

Task<Result<pb::Empty>> Snapshots::resume(Caller /*caller*/, pb::SnapshotRequest request) {
  if (!pause_.end(request.snapshot())) co_return fail(EAGAIN);
  co_return pb::Empty();
}

Task<Result<pb::SettleReply>> Snapshots::settle(Caller /*caller*/, pb::SettleRequest request) {
  WEFT_CO_ASSIGN(const Snapshot* snapshot, use(request.snapshot()));
  Store store(*snapshot->records, store_.shard());
  WEFT_CO_TRY(store.load());
  pb::SettleReply reply;
  for (const uint64_t transaction : request.transactions()) {
    if (!carry_out(store, transaction)) reply.add_failed(transaction);
  }
  co_return reply;
}

Task<Result<pb::RecordPage>> Snapshots::read(Caller /*caller*/, pb::ReadRecordsRequest request) {
  KvStore* records = &store_.records();
  if (request.snapshot() != 0) {
    WEFT_CO_ASSIGN(const Snapshot* snapshot, use(request.snapshot()));
    records = snapshot->records.get();
  }
  pb::RecordPage page;
  size_t size = 0;
  WEFT_CO_TRY(records->scan(request.prefix(), request.from(),
                            [&](std::string_view key, std::string_view value) {
                              if (request.keys_only()) value = "";
                              size += key.size() + value.size() + framing_per_record;
                              page.set_more(size > page_size && !page.records().empty());
                              if (page.more()) return false;
                              pb::RecordPage::Record& record = *page.add_records();
                              record.set_key(key.data(), key.size());
                              record.set_value(value.data(), value.size());
                              return true;
                            }));
  co_return page;
}

Task<Result<pb::Empty>> Snapshots::drop(Caller /*caller*/, pb::SnapshotRequest request) {
  pause_.end(request.snapshot());
  snapshots_.erase(request.snapshot());
  co_return pb::Empty();
}

Status Snapshots::begin_repair(uint64_t id) {
  WEFT_ASSIGN(const Snapshot* snapshot, use(id));
  if (snapshot->outdated) return fail(ECANCELED, "another fsck is repairing the cluster");
  for (auto& [other, state] : snapshots_) state.outdated = other != id;
  return {};
}

Result<Snapshots::Snapshot*> Snapshots::use(uint64_t id) {
  const auto found = snapshots_.find(id);
  if (found == snapshots_.end()) {
    return fail(ECONNRESET, "shard {} has restarted, or has given up its snapshot; try again",
                raw(store_.shard()));
  }
  found->second.used_at = now();
  return &found->second;
}

Task<> Snapshots::expire(uint64_t id) {
  while (snapshots_.contains(id) && now() < snapshots_.at(id).used_at + idle_life) {
    co_await sleep_until(snapshots_.at(id).used_at + idle_life);
  }
  snapshots_.erase(id);
}

}  // namespace weft::meta
