#include "meta/store/store.h"

#include "common/kv/numbered.h"
#include "common/runtime/log.h"
#include "common/runtime/reactor.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

// Each start skips what is left of a reservation, so this allows millions of starts.
constexpr uint64_t ids_per_reservation = uint64_t{1} << 20;
constexpr Duration sync_delay = 1s;
constexpr uint64_t first_counter = raw(root_inode) + 1;

// A count that damage has left too low stops at 0.
uint64_t changed_by(uint64_t count, int64_t change) {
  const auto bits = static_cast<uint64_t>(change);
  return change < 0 ? room_under(count, -bits) : count + bits;
}

}  // namespace

Status Store::load() {
  WEFT_ASSIGN(auto head, get_record<pb::LogHead>(kv_, make_key(key::head_tag)));
  if (head) head_ = *std::move(head);
  next_id_ = head_.next_id();
  return {};
}

Task<Status> Store::open() {
  WEFT_CO_TRY(load());
  Batch batch;
  if (next_id_ != 0 && next_id_ < head_.id_limit()) {
    const uint64_t first = mint_id(shard_, shard_, next_id_);
    pb::UnusedIds unused;
    unused.set_end(first + head_.id_limit() - next_id_);
    batch.put(make_key(key::unused_tag, first), unused.SerializeAsString());
  }
  next_id_ = std::max(head_.id_limit(), first_counter);
  co_return co_await reserve_ids(std::move(batch));
}

Result<pb::Inode> Store::inode(InodeId id) {
  WEFT_ASSIGN(auto inode, get_record<pb::Inode>(kv_, key::inode(id)));
  if (!inode) return fail(ESTALE);
  if (inode->id() != raw(id)) return fail(EIO, "inode {} is damaged: it has another id", raw(id));
  return *std::move(inode);
}

Result<pb::Partition> Store::partition(InodeId directory, std::optional<uint64_t> hash) {
  WEFT_ASSIGN(auto partition, get_record<pb::Partition>(kv_, key::partition(directory)));
  if (!partition) return fail(ENOENT);
  if (hash && (*hash < partition->first_hash() || *hash > partition->last_hash())) {
    return fail(EREMCHG);
  }
  return *std::move(partition);
}

Result<pb::Entry> Store::entry(InodeId directory, std::string_view name) {
  WEFT_ASSIGN(auto stored, get_record<pb::Entry>(kv_, key::entry(directory, name)));
  pb::Entry entry = std::move(stored).value_or(pb::Entry());
  entry.set_directory(raw(directory));
  entry.set_name(std::string(name));
  return entry;
}

Status Store::scan_entries(InodeId directory, uint64_t from_hash,
                           const std::function<bool(uint64_t, pb::Entry)>& visit) {
  return scan_numbered<pb::Entry, 2>(kv_, make_key(key::entry_tag, directory),
                                     make_key(key::entry_tag, directory, from_hash),
                                     [&](std::string_view key, pb::Entry entry) {
                                       entry.set_directory(raw(directory));
                                       entry.set_name(std::string(key::name_in(key)));
                                       return visit(key_number(key, 1), std::move(entry));
                                     });
}

// A damaged record counts as empty until fsck mends it, or its owner could not even delete.
Result<pb::Amount> Store::share(AccountId account) {
  WEFT_ASSIGN(const auto value, kv_.get(make_key(key::share_tag, account)));
  return parse_record<pb::Amount>(value.value_or("")).value_or(pb::Amount());
}

Status Store::append(Batch batch, const Growth& growth) {
  std::vector<std::pair<AccountId, pb::Amount>> shares;
  for (const auto& [account, charge] : growth.charges) {
    if (charge.bytes == 0 && charge.files == 0) continue;
    WEFT_ASSIGN(pb::Amount amount, share(account));
    amount.set_bytes(changed_by(amount.bytes(), charge.bytes));
    amount.set_files(changed_by(amount.files(), charge.files));
    if (amount.bytes() == 0 && amount.files() == 0) {
      batch.erase(make_key(key::share_tag, account));
    } else {
      batch.put(make_key(key::share_tag, account), amount.SerializeAsString());
    }
    if (on_share_) shares.emplace_back(account, std::move(amount));
  }

  pb::LogHead head = head_;
  head.set_sequence(head.sequence() + 1);
  head.set_next_id(next_id_);
  head.set_entries(head.entries() + growth.entries);
  head.set_inodes(head.inodes() + growth.inodes);
  head.set_directories(head.directories() + growth.directories);
  batch.put(make_key(key::head_tag), head.SerializeAsString());
  WEFT_TRY(kv_.write(batch));
  head_ = std::move(head);
  for (const auto& [account, amount] : shares) on_share_(account, amount);
  if (started_ && !std::exchange(sync_due_, true)) spawn(sync_soon());
  return {};
}

Task<> Store::sync_soon() {
  co_await sleep_for(sync_delay);
  sync_due_ = false;
  if (const Status synced = co_await sync(); !synced) {
    log::error("cannot sync the log: {}", synced.error().message());
  }
}

Result<uint64_t> Store::mint(ShardId home) {
  if (next_id_ + (ids_per_reservation / 2) > durable_id_limit_) spawn(reserve_in_background());
  if (next_id_ >= durable_id_limit_) return fail(ENOSPC, "shard {} is out of ids", raw(shard_));
  return mint_id(home, shard_, next_id_++);
}

Task<Status> Store::skip_ids_past(uint64_t counter) {
  if (counter < next_id_) co_return {};
  // Higher ones may have been used for what left no trace.
  next_id_ = std::min(counter + ids_per_reservation, key::counter_end);
  co_return co_await reserve_ids();
}

Task<Status> Store::reserve_ids(Batch batch) {
  const uint64_t limit = std::min(next_id_ + ids_per_reservation, key::counter_end);
  head_.set_id_limit(limit);
  WEFT_CO_TRY(append(std::move(batch)));
  WEFT_CO_TRY(co_await sync());
  durable_id_limit_ = std::max(durable_id_limit_, limit);
  co_return {};
}

Task<> Store::reserve_in_background() {
  if (std::exchange(reserving_, true)) co_return;
  if (const Status reserved = co_await reserve_ids(); !reserved) {
    log::error("cannot reserve ids: {}", reserved.error().message());
  }
  reserving_ = false;
}

}  // namespace weft::meta
