#pragma once

#include <map>

#include "common/rpc/endpoint.h"
#include "meta/admin.pb.h"
#include "meta/store/store.h"
#include "meta/transaction/pause.h"

namespace weft::meta {

// This shard's part in snapshots of the whole cluster. They keep old records on the drive, so they
// are few, and go when nobody reads them.
class Snapshots : Pinned {
 public:
  Snapshots(Store& store, Pause& pause) : store_(store), pause_(pause) {}

  Task<Result<pb::Empty>> pause(Caller caller, pb::SnapshotRequest request);
  Task<Result<pb::Empty>> take(Caller caller, pb::SnapshotRequest request);
  Task<Result<pb::Empty>> resume(Caller caller, pb::SnapshotRequest request);
  Task<Result<pb::SettleReply>> settle(Caller caller, pb::SettleRequest request);
  Task<Result<pb::RecordPage>> read(Caller caller, pb::ReadRecordsRequest request);
  Task<Result<pb::Empty>> drop(Caller caller, pb::SnapshotRequest request);

  // Lets a repair go ahead that was worked out from this snapshot. What the others show to be wrong
  // may then no longer be, so no repair may follow from them.
  Status begin_repair(uint64_t id);

 private:
  struct Snapshot {
    std::unique_ptr<KvStore> records;
    Instant used_at;
    bool outdated = false;
  };

  Result<Snapshot*> use(uint64_t id);
  Task<> expire(uint64_t id);

  Store& store_;
  Pause& pause_;
  std::map<uint64_t, Snapshot> snapshots_;
};

}  // namespace weft::meta
