#pragma once

#include <memory>
#include <string>

#include "common/kv/identity.h"
#include "common/kv/kv_store.h"
#include "common/proto/base.pb.h"
#include "common/runtime/blocking_pool.h"
#include "common/runtime/sync.h"

namespace weft {

class RocksDatabase;

// A key-value store in RocksDB. While its filesystem is full, writes fail with ENOSPC and reads go
// on; writes work again once there is room. Destroy the reactor's tasks before it.
class RocksStore final : public KvStore {
 public:
  // Makes the directory if need be, and holds it against other processes. A store of another owner
  // or a newer format, or one that has lost what it had synced, is refused untouched. Marking a new
  // store is left to claim_store().
  static Result<std::unique_ptr<RocksStore>> open(const std::string& dir, BlockingPool& pool,
                                                  uint64_t memory_bytes,
                                                  const StoreIdentity& expected);
  ~RocksStore() override;

  // Whose the store is, if it is marked. It only reads, also while a server holds the store.
  static Result<std::optional<pb::StoreIdentity>> identify(const std::string& dir);

  Result<std::optional<std::string>> get(std::string_view key) override;
  Status scan(std::string_view prefix, std::string_view from, const Visitor& visit) override;
  Status write(const Batch& batch) override;
  Task<Status> sync() override;
  Status check_room(uint64_t reserve_bytes) override;

  // It fails from when the store has had to be reopened.
  Result<std::unique_ptr<KvStore>> snapshot() override;

 private:
  class Snapshot;

  RocksStore(std::shared_ptr<RocksDatabase> database, BlockingPool& pool);

  std::shared_ptr<RocksDatabase> database_;  // Shared with the sync that the pool is running.
  BlockingPool& pool_;
  uint64_t written_ = 0;  // Both count batches.
  uint64_t synced_ = 0;
  bool syncing_ = false;
  WaitQueue sync_ended_;
};

}  // namespace weft
