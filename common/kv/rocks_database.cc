#include "common/kv/rocks_database.h"

#include <algorithm>

#include <rocksdb/listener.h>

#include "common/kv/rocks_options.h"
#include "common/runtime/log.h"
#include "common/runtime/units.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

// Reopening blocks the reactor, so it is not tried over and over.
constexpr Duration reopen_interval = 1s;

// Free space is looked up again after this long, or this much written.
constexpr Duration space_life = 100ms;
constexpr uint64_t space_life_bytes = 256 * kib;

// As for a target's data, the reserve is at most this share of the filesystem.
constexpr uint64_t largest_share = 8;

// A store that is short of room is compacted once it has erased one key in this many.
constexpr uint64_t compaction_share = 16;

// The least key after all those with the prefix. Empty if there is none.
std::string key_after(std::string_view prefix) {
  std::string key(prefix);
  while (key.ends_with('\xff')) key.pop_back();
  if (!key.empty()) ++key.back();
  return key;
}

}  // namespace

// Notes that background work has failed. RocksDB's own recovery is turned off: it polls only every
// five seconds, and may log a batch that it had refused.
class RocksDatabase::TroubleListener final : public rocksdb::EventListener {
 public:
  void OnBackgroundError(rocksdb::BackgroundErrorReason /*reason*/,
                         rocksdb::Status* error) override {
    if (error->IsNoSpace()) out_of_space = true;
  }
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason /*reason*/, rocksdb::Status /*error*/,
                            bool* auto_recovery) override {
    *auto_recovery = false;
  }

  std::atomic<bool> out_of_space = false;
};

RocksDatabase::RocksDatabase(std::string dir, Descriptor lock, uint64_t memory_bytes)
    : dir_(std::move(dir)),
      lock_(std::move(lock)),
      mark_(dir_),
      sequence_(mark_.read()),
      trouble_(std::make_shared<TroubleListener>()) {
  std::error_code unknown;
  options_ = rocks_options(memory_bytes, fs::space(dir_, unknown).capacity);
  options_.listeners.push_back(trouble_);
  options_.wal_filter = &gap_filter_;
}

// Flushing now spares the next open a replay of the log. If it fails, the log is still there.
RocksDatabase::~RocksDatabase() {
  end_compaction();
  if (db_ && mode_ == Mode::writable && !trouble_->out_of_space) db_->Flush({});
}

Status RocksDatabase::open(Mode mode) {
  end_compaction();
  while (!snapshots_.empty()) release(snapshots_.begin()->first);
  const std::scoped_lock lock(mutex_);
  db_.reset();
  mode_ = mode;
  rocksdb::DB* db = nullptr;
  const rocksdb::Status status = mode == Mode::writable
                                     ? rocksdb::DB::Open(options_, dir_, &db)
                                     : rocksdb::DB::OpenForReadOnly(options_, dir_, &db);
  db_.reset(db);
  WEFT_TRY(check(status, "open"));
  WEFT_TRY(check_reaches(db->GetLatestSequenceNumber()));
  if (mode == Mode::writable) {
    sequence_ = db->GetLatestSequenceNumber();
    mark_.write(sequence_);
  }
  return {};
}

// RocksDB takes a damaged record in its log for the end, and silently drops all that follows. A
// writable open would make that final, so a read-only one comes first.
Status RocksDatabase::check_reaches(uint64_t found) {
  if (found >= sequence_) return {};
  db_.reset();
  intact_ = fail(EIO,
                 "{} is damaged: it ends at change {}, but had stored {}; check the drive, and "
                 "restore the directory, or remove {} from it to go on without those changes",
                 dir_, found, sequence_.load(), SyncMark::name);
  return intact_;
}

Status RocksDatabase::write(const Batch& batch) {
  size_t bytes = 0;
  uint64_t erased = 0;
  for (const auto& [key, value] : batch.changes) {
    bytes += key.size() + (value ? value->size() : 0) + 16;
    if (!value) ++erased;
  }
  rocksdb::WriteBatch changes(bytes);
  for (const auto& [key, value] : batch.changes) {
    WEFT_TRY(check(value ? changes.Put(key, *value) : changes.Delete(key), "write"));
  }
  WEFT_ASSIGN(rocksdb::DB* const db, for_writing());
  WEFT_TRY(check(db->Write({}, &changes), "write"));
  erased_ += erased;
  sequence_ = db->GetLatestSequenceNumber();
  written_since_look_ += bytes;
  return {};
}

Status RocksDatabase::check_room(uint64_t reserve_bytes) {
  const Instant time = std::chrono::steady_clock::now();
  if (time >= next_look_ || written_since_look_ >= space_life_bytes) {
    std::error_code unknown;  // Then the sizes are the largest there are.
    space_ = fs::space(dir_, unknown);
    next_look_ = time + space_life;
    written_since_look_ = 0;
  }
  const uint64_t reserve = std::min<uint64_t>(reserve_bytes, space_.capacity / largest_share);
  if (space_.available >= reserve / 2) return {};
  compact_if_worthwhile();
  return full();
}

Result<rocksdb::DB*> RocksDatabase::for_reading() {
  WEFT_TRY(intact_);
  if (!db_) WEFT_TRY(open(Mode::read_only));
  return db_.get();
}

Result<uint64_t> RocksDatabase::take_snapshot() {
  WEFT_ASSIGN(rocksdb::DB* const db, for_reading());
  snapshots_[++last_snapshot_] = db->GetSnapshot();
  return last_snapshot_;
}

void RocksDatabase::release(uint64_t snapshot) {
  if (const auto held = snapshots_.extract(snapshot)) db_->ReleaseSnapshot(held.mapped());
}

Result<std::optional<std::string>> RocksDatabase::get(uint64_t snapshot, std::string_view key) {
  WEFT_ASSIGN(rocksdb::DB* const db, for_reading());
  WEFT_ASSIGN(const rocksdb::ReadOptions options, options_to_read(snapshot));
  std::string value;
  const rocksdb::Status status = db->Get(options, key, &value);
  if (status.IsNotFound()) return std::nullopt;
  WEFT_TRY(check(status, "read"));
  return value;
}

Status RocksDatabase::scan(uint64_t snapshot, std::string_view prefix, std::string_view from,
                           const KvStore::Visitor& visit) {
  WEFT_ASSIGN(rocksdb::DB* const db, for_reading());
  WEFT_ASSIGN(rocksdb::ReadOptions options, options_to_read(snapshot));
  const std::string_view start = std::max(prefix, from);
  if (!start.starts_with(prefix)) return {};

  // With a bound, the iterator does not wade through the erased keys that follow the prefix.
  const std::string end = key_after(prefix);
  const rocksdb::Slice bound(end);
  if (!end.empty()) options.iterate_upper_bound = &bound;

  const std::unique_ptr<rocksdb::Iterator> item(db->NewIterator(options));
  item->Seek(start);
  while (item->Valid() && visit(item->key().ToStringView(), item->value().ToStringView())) {
    item->Next();
  }
  return check(item->status(), "read");
}

Result<rocksdb::DB*> RocksDatabase::for_writing() {
  WEFT_TRY(intact_);
  if (sync_failed_) return fail(EIO, "a sync of {} has failed; check the drive, and restart", dir_);
  if (trouble_->out_of_space) WEFT_TRY(reopen());
  return db_.get();
}

Status RocksDatabase::sync_log() {
  const std::scoped_lock lock(mutex_);
  if (!db_ || mode_ != Mode::writable) return full();
  const uint64_t covered = sequence_;
  const rocksdb::Status status = db_->SyncWAL();
  if (status.ok()) mark_.write(covered);
  // The kernel forgets the pages that it failed to write, so a second sync would prove nothing.
  if (!status.ok() && !status.IsNoSpace() && !trouble_->out_of_space) sync_failed_ = true;
  return check(status, "sync");
}

Status RocksDatabase::check(const rocksdb::Status& status, std::string_view verb) {
  if (status.ok()) return {};
  if (!status.IsNoSpace()) return fail(EIO, "cannot {} {}: {}", verb, dir_, status.ToString());
  trouble_->out_of_space = true;
  return full();
}

Result<rocksdb::ReadOptions> RocksDatabase::options_to_read(uint64_t snapshot) const {
  rocksdb::ReadOptions options;
  if (snapshot == 0) return options;
  const auto held = snapshots_.find(snapshot);
  if (held == snapshots_.end()) {
    return fail(ENOSPC, "{} ran out of space, and lost its snapshot; try again", dir_);
  }
  options.snapshot = held->second;
  options.fill_cache = false;  // It is read once, and would push out what jobs need.
  return options;
}

Failure RocksDatabase::full() const {
  return fail(ENOSPC, "the filesystem of {} is full; free some space on it", dir_);
}

// Erased keys give their space back only in a compaction, and RocksDB starts those only as the
// store grows, which it now may not.
void RocksDatabase::compact_if_worthwhile() {
  if (!db_ || mode_ != Mode::writable || erased_ == 0) return;
  if (compaction_.valid() && compaction_.wait_for(0s) != std::future_status::ready) return;
  uint64_t keys = 0;
  db_->GetIntProperty(rocksdb::DB::Properties::kEstimateNumKeys, &keys);
  if (erased_ < keys / compaction_share) return;
  erased_ = 0;
  // The listener hears of a failure.
  compaction_ = std::async(std::launch::async, [db = db_.get()] {
    rocksdb::CompactRangeOptions options;
    options.exclusive_manual_compaction = false;
    db->CompactRange(options, nullptr, nullptr);
  });
}

void RocksDatabase::end_compaction() {
  if (!compaction_.valid()) return;
  db_->DisableManualCompaction();
  compaction_.get();
}

// Opening turns the logs into a table, and writes a new manifest.
bool RocksDatabase::has_room_to_open() const {
  uint64_t needed = 512 * kib;
  std::error_code error;
  for (fs::directory_iterator file(dir_, error), end; file != end; file.increment(error)) {
    if (file->path().extension() == ".log") needed += file->file_size(error);
  }
  const fs::space_info space = fs::space(dir_, error);
  return error || space.available >= needed;
}

Status RocksDatabase::reopen() {
  if (std::chrono::steady_clock::now() < next_reopen_ || !has_room_to_open()) return full();
  trouble_->out_of_space = false;
  Status opened = open(Mode::read_only);
  if (opened) opened = open(Mode::writable);
  if (opened) {
    log::info("{} has room again", dir_);
  } else {
    trouble_->out_of_space = true;
    next_reopen_ = std::chrono::steady_clock::now() + reopen_interval;
  }
  return opened;
}

}  // namespace weft
