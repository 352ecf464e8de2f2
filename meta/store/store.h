#pragma once

#include <functional>
#include <map>
#include <optional>

#include "common/cluster/ids.h"
#include "common/kv/record.h"
#include "common/layout/account.h"
#include "common/proto/meta.pb.h"
#include "meta/records.pb.h"

namespace weft::meta {

// How a batch changes the shard's totals.
struct Growth {
  struct Charge {
    int64_t bytes = 0;
    int64_t files = 0;
  };

  int64_t entries = 0;
  int64_t inodes = 0;
  int64_t directories = 0;
  std::map<AccountId, Charge> charges;
};

// A shard's records, and the one sequenced log through which they change.
class Store : Pinned {
 public:
  Store(KvStore& kv, ShardId shard) : kv_(kv), shard_(shard) {}

  // Reads the head, and changes nothing. No id can be minted until the store is opened.
  Status load();
  Task<Status> open();

  // From now on the log is synced soon after each change, so that a power cut loses little.
  void start() { started_ = true; }

  [[nodiscard]] ShardId shard() const { return shard_; }
  [[nodiscard]] const pb::LogHead& head() const { return head_; }
  [[nodiscard]] KvStore& records() const { return kv_; }

  // Fails with ESTALE if there is none.
  Result<pb::Inode> inode(InodeId id);

  // Fails with ENOENT if the directory is gone, and with EREMCHG if the hash is another shard's.
  Result<pb::Partition> partition(InodeId directory, std::optional<uint64_t> hash = std::nullopt);

  // Its inode is 0 if there is no such name.
  Result<pb::Entry> entry(InodeId directory, std::string_view name);

  // Visits the entries from that hash on, until the visitor returns false.
  Status scan_entries(InodeId directory, uint64_t from_hash,
                      const std::function<bool(uint64_t hash, pb::Entry)>& visit);

  // What the inodes here are charged to the account. The hook hears of each change.
  Result<pb::Amount> share(AccountId account);
  void on_share(std::function<void(AccountId, const pb::Amount&)> hook) {
    on_share_ = std::move(hook);
  }

  Status append(Batch batch, const Growth& growth = {});
  Task<Status> sync() { return kv_.sync(); }

  // An id for an inode, its data or a transaction. None is given twice, even across a power cut.
  // A data id must be minted with the batch that first names it, with no suspension in between:
  // the Sweeper deletes the data of those that the last surviving batch had yet to reach.
  Result<uint64_t> mint(ShardId home);

  // From now on, counters are higher than this one.
  Task<Status> skip_ids_past(uint64_t counter);

 private:
  Task<Status> reserve_ids(Batch batch = {});
  Task<> reserve_in_background();
  Task<> sync_soon();

  KvStore& kv_;
  ShardId shard_;
  pb::LogHead head_;
  std::function<void(AccountId, const pb::Amount&)> on_share_;
  uint64_t next_id_ = 0;
  uint64_t durable_id_limit_ = 0;
  bool reserving_ = false;
  bool started_ = false;
  bool sync_due_ = false;
};

}  // namespace weft::meta
