#pragma once

#include <atomic>
#include <filesystem>
#include <future>
#include <map>
#include <mutex>

#include <rocksdb/db.h>

#include "common/kv/gap_filter.h"
#include "common/kv/kv_store.h"
#include "common/kv/sync_mark.h"
#include "common/runtime/clock.h"

namespace weft {

// The open database behind a RocksStore. Once it has run out of space RocksDB refuses every write,
// so it is reopened when there is room. Only sync_log() is for other threads than the reactor's.
class RocksDatabase : Pinned {
 public:
  enum class Mode : uint8_t { read_only, writable };

  RocksDatabase(std::string dir, Descriptor lock, uint64_t memory_bytes);
  ~RocksDatabase();

  // A writable open flushes and syncs whatever the log held.
  Status open(Mode mode);

  // Fails for good if a database that ends at this change has lost some that it had synced.
  Status check_reaches(uint64_t found);

  // A snapshot is known by its number, since it does not outlive a reopening. 0 is the present.
  Result<uint64_t> take_snapshot();
  void release(uint64_t snapshot);
  Result<std::optional<std::string>> get(uint64_t snapshot, std::string_view key);
  Status scan(uint64_t snapshot, std::string_view prefix, std::string_view from,
              const KvStore::Visitor& visit);

  Result<rocksdb::DB*> for_writing();
  Status write(const Batch& batch);
  Status sync_log();
  Status check_room(uint64_t reserve_bytes);

 private:
  class TroubleListener;

  Result<rocksdb::DB*> for_reading();
  Status check(const rocksdb::Status& status, std::string_view verb);
  [[nodiscard]] Result<rocksdb::ReadOptions> options_to_read(uint64_t snapshot) const;
  [[nodiscard]] Failure full() const;
  void compact_if_worthwhile();
  void end_compaction();
  [[nodiscard]] bool has_room_to_open() const;
  Status reopen();

  std::string dir_;
  Descriptor lock_;
  SyncMark mark_;                   // Written under the mutex.
  std::atomic<uint64_t> sequence_;  // Of the latest change that is known to have been stored.
  Status intact_;
  std::shared_ptr<TroubleListener> trouble_;
  GapFilter gap_filter_;
  rocksdb::Options options_;
  std::atomic<bool> sync_failed_ = false;
  Instant next_reopen_;
  std::filesystem::space_info space_{};
  Instant next_look_;
  uint64_t written_since_look_ = 0;
  // Since the last compaction. An earlier process may have, too.
  uint64_t erased_ = UINT64_MAX / 2;
  std::future<void> compaction_;
  std::map<uint64_t, const rocksdb::Snapshot*> snapshots_;
  uint64_t last_snapshot_ = 0;
  std::mutex mutex_;  // Held to change the next two, and to use them off the reactor.
  Mode mode_ = Mode::read_only;
  std::unique_ptr<rocksdb::DB> db_;
};

}  // namespace weft
