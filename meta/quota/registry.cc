#include "meta/quota/registry.h"

#include "common/kv/numbered.h"
#include "common/proto/quota_methods.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

constexpr size_t max_accounts = 65536;
constexpr int64_t start_of_2026 = 1'767'225'600;

bool is_void(const pb::QuotaRecord& record) {
  return !is_limit(record.limit()) && record.directory() == 0;
}

}  // namespace

Status Registry::recover() {
  epoch_ = random_u64() | 1;
  return scan_numbered<pb::QuotaRecord, 1>(store_.records(), make_key(key::quota_tag), "",
                                           [this](std::string_view key, pb::QuotaRecord record) {
                                             adopt(AccountId{key_number(key, 0)},
                                                   std::move(record));
                                             return true;
                                           });
}

pb::QuotaRecord Registry::record(AccountId account) const {
  const auto found = entries_.find(account);
  return found == entries_.end() ? pb::QuotaRecord() : found->second.record;
}

std::map<AccountId, InodeId> Registry::projects() const {
  std::map<AccountId, InodeId> tops;
  for (const auto& [account, entry] : entries_) {
    if (entry.record.directory() != 0) tops[account] = InodeId{entry.record.directory()};
  }
  return tops;
}

// Ids keep up with the clock, so that a restore from a backup does not give one out again.
AccountId Registry::next_project() const {
  const int64_t seconds = (wall_time().time_since_epoch() / 1s) - start_of_2026;
  const AccountId by_clock = project_account(std::clamp<int64_t>(seconds, 1, INT32_MAX));
  if (entries_.empty()) return by_clock;
  return std::max(by_clock, AccountId{raw(entries_.rbegin()->first) + 1});
}

Status Registry::make_room() {
  if (entries_.size() < max_accounts) return {};
  std::erase_if(by_stamp_,
                [this](const auto& item) { return is_void(entries_.at(item.second).record); });
  if (std::erase_if(entries_, [](const auto& item) { return is_void(item.second.record); }) == 0) {
    return fail(ENOSPC, "the cluster has {} projects and users with limits", max_accounts);
  }
  epoch_ = random_u64() | 1;
  return {};
}

Status Registry::put(Records records) {
  if (records.empty()) return {};
  Batch batch;
  for (auto& [account, record] : records) {
    if (!is_limit(record.limit())) record.clear_shares();
    if (is_void(record)) {
      batch.erase(make_key(key::quota_tag, account));
    } else {
      batch.put(make_key(key::quota_tag, account), record.SerializeAsString());
    }
  }
  WEFT_TRY(store_.append(std::move(batch)));
  // A shard may miss that a limit was lifted and set again, and must still tell its share anew.
  const auto loses_shares = [this](const auto& item) {
    return item.second.shares().empty() && !record(item.first).shares().empty();
  };
  if (std::ranges::any_of(records, loses_shares)) epoch_ = random_u64() | 1;
  for (auto& [account, record] : records) adopt(account, std::move(record));
  return {};
}

void Registry::adopt(AccountId account, pb::QuotaRecord record) {
  Entry& entry = entries_[account];
  by_stamp_.erase(entry.stamp);
  entry = {.record = std::move(record), .stamp = ++stamp_};
  by_stamp_[stamp_] = account;
}

pb::Standing Registry::standing_apart_from(uint32_t shard, AccountId account) const {
  const pb::QuotaRecord known = record(account);
  pb::Standing standing;
  standing.set_account(raw(account));
  *standing.mutable_limit() = known.limit();
  for (const auto& [holder, share] : known.shares()) {
    if (holder != shard) add_to(*standing.mutable_used(), share);
  }
  return standing;
}

// Shares are stored, so that those of a shard which is down still count after our restart.
Task<Result<pb::ExchangeReply>> Registry::exchange(Caller /*caller*/, pb::ExchangeRequest request) {
  if (store_.shard() != registry_shard || request.shard() >= max_shards ||
      std::cmp_greater(request.shares().size(), page_size)) {
    co_return fail(EINVAL, "shard {} cannot take these shares", raw(store_.shard()));
  }
  pb::ExchangeReply reply;
  Records changed;
  for (const auto& [number, share] : request.shares()) {
    const AccountId account{number};
    *reply.add_standings() = standing_apart_from(request.shard(), account);
    pb::QuotaRecord known = record(account);
    pb::Amount& stored = (*known.mutable_shares())[request.shard()];
    const bool same = stored.bytes() == share.bytes() && stored.files() == share.files();
    stored = share;
    if (!same && is_limit(known.limit())) changed[account] = std::move(known);
  }
  WEFT_CO_TRY(put(std::move(changed)));

  reply.set_epoch(epoch_);
  reply.set_stamp(request.epoch() == epoch_ ? request.stamp() : 0);
  auto next = by_stamp_.upper_bound(reply.stamp());
  for (int count = 0; next != by_stamp_.end() && count < page_size; ++next, ++count) {
    *reply.add_standings() = standing_apart_from(request.shard(), next->second);
    reply.set_stamp(next->first);
  }
  reply.set_more(next != by_stamp_.end());
  co_return reply;
}

}  // namespace weft::meta
