#include "server/store/journal.h"

#include <algorithm>

#include "common/kv/numbered.h"
#include "common/runtime/fault_points.h"
#include "common/runtime/log.h"
#include "server/store/records.pb.h"
#include "server/store/recovery.h"

namespace weft {
namespace {

// A sync starts by itself this long after a change, or once a batch of them has gathered. Small
// batches let the drive empty its cache while a stream goes on, which leaves little for its fsync.
// A flush can hold up the drive's writes, so it must also end before a writer's window has drained.
constexpr Duration sync_delay = 3s;
constexpr uint64_t batch_changes = 4096;
constexpr uint64_t batch_blocks = 4 * mib / block_size;

// Writers wait at this much, which bounds what recovery has to read.
constexpr uint64_t max_changes = 16384;
constexpr uint64_t max_blocks = gib / block_size;

// The coordinator needs the end of the last one that it knew of, and only that one made changes.
constexpr size_t max_endings = 2;

pb::JournalRecord entry_for(const ChunkEdit& edit, const Chunk& old, const BlockMap& replaced) {
  pb::JournalRecord entry;
  entry.set_group(raw(edit.key.data.group));
  entry.set_data_id(raw(edit.key.data.id));
  entry.set_chunk(edit.key.index);
  for (const Blocks run : edit.blocks) {
    entry.add_first_blocks(run.first);
    entry.add_end_blocks(run.end);
  }
  edit.written.encode(*entry.mutable_written());
  entry.mutable_written()->clear_checksums();
  entry.set_digest(edit.digest);
  replaced.encode(*entry.mutable_replaced());
  entry.set_old_version(old.version);
  entry.set_old_truncate_generation(old.truncate_generation);
  entry.set_added_request(edit.request.has_value());
  entry.set_replaced_requests(edit.receipts.has_value());
  return entry;
}

Chunk edited(const Chunk& old, const ChunkEdit& edit, int64_t added_blocks) {
  if (edit.erase) return {};
  Chunk chunk{.version = old.version + 1,
              .truncate_generation = std::max(old.truncate_generation, edit.truncate_generation),
              .blocks = old.blocks.with(edit.blocks, edit.written),
              .receipts = old.receipts};
  if (edit.receipts) {
    chunk.truncate_generation = edit.truncate_generation;
    chunk.receipts = *edit.receipts;
  }
  if (edit.request) {
    if (chunk.receipts.size() >= Chunk::max_receipts) chunk.receipts.erase(chunk.receipts.begin());
    chunk.receipts.push_back({.request = *edit.request, .added_blocks = added_blocks});
  }
  return chunk;
}

// Each must differ from all before it, those of a target that was wiped and made again too.
uint64_t incarnation_after(uint64_t previous) {
  const int64_t time_us = wall_time().time_since_epoch() / 1us;
  return std::max<uint64_t>(previous + 1, std::max<int64_t>(time_us, 0));
}

}  // namespace

Journal::Journal(std::string name, Disk& disk, KvStore& store, ChunkIndex& index,
                 Allocator& allocator)
    : name_(std::move(name)), disk_(disk), store_(store), index_(index), allocator_(allocator) {}

Task<Status> Journal::recover() {
  WEFT_CO_ASSIGN(const pb::TargetRecord past, co_await attach_disk(disk_, store_));
  WEFT_CO_TRY(index_.load());
  incarnation_ = past.incarnation();
  trimmed_ = past.synced_sequence();
  WEFT_CO_ASSIGN(const Survivors survivors, co_await undo_damage(disk_, store_, index_, past));
  if (survivors.undone > 0) {
    reached(FaultPoint::torn_write_undone);
    log::warning("{} lost the last {} changes that it had not synced", name_, survivors.undone);
  }

  // After a mere crash of the process, what was verified may still be only in a cache.
  if (survivors.kept > 0) WEFT_CO_TRY(co_await sync_disk());
  Batch batch;
  const uint64_t survived = trimmed_ + survivors.kept;
  while (trimmed_ < survived) batch.erase(make_key(tag::journal, ++trimmed_));
  if (incarnation_ > 0)
    batch.put(make_key(tag::incarnation, incarnation_), number_record(survived));
  incarnation_ = incarnation_after(incarnation_);
  trimmed_ = 0;
  put_target(batch, 0);
  WEFT_CO_TRY(store_.write(batch));
  WEFT_CO_TRY(scan_numbered<pb::NumberRecord, 1>(
      store_, make_key(tag::incarnation), {},
      [this](std::string_view key, const pb::NumberRecord& last) {
        if (last.value() > 0)
          endings_.push_back({.incarnation = key_number(key, 0), .sequence = last.value()});
        if (endings_.size() > max_endings) endings_.pop_front();
        return true;
      }));
  co_return co_await store_.sync();
}

bool Journal::holds(uint64_t changes, uint64_t blocks) const {
  return unsynced_.size() >= changes || written_blocks_ >= blocks;
}

Task<Status> Journal::make_room() {
  while (holds(max_changes, max_blocks)) {
    if (syncing_) {
      co_await sync_ended_.wait();
    } else {
      WEFT_CO_TRY(co_await sync());
    }
  }
  co_return {};
}

Result<int64_t> Journal::commit(const ChunkEdit& edit) {
  WEFT_TRY(health_);
  WEFT_ASSIGN(const Chunk* old, index_.chunk(edit.key));
  const BlockMap replaced = old->blocks.slice(edit.blocks);
  const int64_t added = edit.written.block_count() - replaced.block_count() + edit.added_elsewhere;
  Batch batch;
  batch.put(make_key(tag::journal, last_ + 1), entry_for(edit, *old, replaced).SerializeAsString());
  WEFT_TRY(index_.replace_chunk(edit.key, edited(*old, edit, added), replaced, edit.written,
                                std::move(batch)));

  ++last_;
  const uint64_t written = edit.written.block_count();
  unsynced_.push_back({.written_blocks = written, .replaced = replaced.extents()});
  written_blocks_ += written;
  replaced_blocks_ += replaced.block_count();
  if (!std::exchange(sync_scheduled_, true)) spawn(sync_in_background());
  if (holds(batch_changes, batch_blocks)) batch_filled_.wake_all();
  return added;
}

Task<Status> Journal::sync() {
  // A sync that is under way may have missed the caller's changes; the next one serves all.
  const uint64_t wanted = syncs_begun_ + 1;
  while (syncing_ && last_good_sync_ < wanted) co_await sync_ended_.wait();
  WEFT_CO_TRY(health_);
  if (last_good_sync_ >= wanted) co_return {};

  syncing_ = true;
  ++syncs_begun_;
  const Status status = co_await sync_once();
  if (status) last_good_sync_ = syncs_begun_;
  syncing_ = false;
  sync_ended_.wake_all();
  co_return status;
}

Task<Status> Journal::sync_once() {
  const uint64_t covered = last_;
  if (trimmed_ < covered) {
    WEFT_CO_TRY(co_await sync_disk());
    Batch batch;
    for (uint64_t sequence = trimmed_; sequence < covered;) {
      batch.erase(make_key(tag::journal, ++sequence));
    }
    put_target(batch, covered);
    WEFT_CO_TRY(store_.write(batch));
    trimmed_ = covered;
  }
  WEFT_CO_TRY(co_await store_.sync());

  while (!readings_.alone() && static_cast<Reading&>(readings_.front()).since_ < covered) {
    co_await reading_ended_.wait();
  }
  for (; unsynced_.size() > last_ - covered; unsynced_.pop_front()) {
    written_blocks_ -= unsynced_.front().written_blocks;
    for (const Extent& extent : unsynced_.front().replaced) {
      replaced_blocks_ -= extent.count;
      allocator_.free(extent.on_disk());
    }
  }
  co_return {};
}

Task<Status> Journal::sync_disk() {
  const Status synced = co_await disk_.sync();
  if (synced) co_return {};
  health_ = fail(EIO, "{} has stopped: {}; check the drive, and restart its server", name_,
                 synced.error().message());
  log::error("{}", health_.error().cause);

  // The bytes may still read back from a cache, so the next start must be told not to trust them.
  Batch batch;
  put_target(batch, trimmed_);
  Status noted = store_.write(batch);
  if (noted) noted = co_await store_.sync();
  if (!noted) log::error("reboot before restarting {}: {}", name_, noted.error().message());
  co_return health_;
}

Task<> Journal::sync_in_background() {
  while (!unsynced_.empty() && health_) {
    if (!holds(batch_changes, batch_blocks)) co_await batch_filled_.wait_until(now() + sync_delay);
    if (const Status synced = co_await sync(); !synced) {
      log::warning("{} cannot sync: {}", name_, synced.error().message());
      co_await sleep_for(sync_delay);
    }
  }
  sync_scheduled_ = false;
}

void Journal::put_target(Batch& batch, uint64_t synced_sequence) const {
  pb::TargetRecord record;
  record.set_block_size(block_size);
  record.set_chunk_size(chunk_size);
  record.set_incarnation(incarnation_);
  record.set_synced_sequence(synced_sequence);
  record.set_sync_failed(!health_);
  batch.put(make_key(tag::target), record.SerializeAsString());
}

Result<bool> Journal::survived(Mark mark) {
  if (mark.incarnation == incarnation_) return mark.sequence <= last_;
  WEFT_ASSIGN(const auto last,
              get_record<pb::NumberRecord>(store_, make_key(tag::incarnation, mark.incarnation)));
  return last && mark.sequence <= last->value();
}

}  // namespace weft
