#pragma once

#include "server/replication/primary.h"
#include "server/service/buffer_quota.h"
#include "server/service/request_checks.h"

namespace weft {

// The storage protocol over a server's chunk stores: it checks requests, finds their target, and
// moves their bytes.
class StorageService : Pinned {
 public:
  // Serves on the cluster's endpoint from now on.
  StorageService(Roster& roster, Copier& copier, const Settings& settings);

  Task<> await_changes_of(SessionId session) { return primary_.await_changes_of(session); }

  struct Traffic {
    uint64_t read_bytes = 0;
    uint64_t written_bytes = 0;
  };
  [[nodiscard]] Traffic traffic_of(TargetId target) const;
  [[nodiscard]] const BufferQuota& buffers() const { return buffers_; }

 private:
  using Turn = Roster::Turn;

  // writes.cc
  Task<Result<pb::WriteReply>> write(Caller caller, pb::WriteRequest request);
  Task<Result<pb::WriteReply>> store_bytes(const Caller& caller, const pb::WriteRequest& request,
                                           std::span<char> memory, const Buffer* buffer,
                                           Scheduler::Ticket& ticket);
  Task<Result<pb::WriteReply>> punch(Caller caller, pb::PunchRequest request);
  Task<Result<pb::Empty>> sync_group(Caller caller, pb::SyncGroupRequest request);
  Status accept(const Caller& caller, const Turn& turn);

  // reads.cc
  Task<Result<pb::ReadReply>> read_small(Caller caller, pb::ReadRequest request);
  Task<Result<pb::ReadReply>> read(Caller caller, pb::ReadRequest request);
  Task<Result<pb::ReadReply>> read_ranges(ReadInto destination, Caller caller,
                                          pb::ReadRangesRequest request);
  Task<Result<pb::MapDataReply>> map_data(Caller caller, pb::MapDataRequest request);
  Scheduler::Ticket ticket_to_read(const Caller& caller, const pb::DataRef& data);
  Task<Result<Roster::Source>> source_of(const pb::DataRef& data);
  Task<Result<std::vector<uint64_t>>> read_blocks(Roster::Source source, const pb::DataRef& data,
                                                  uint64_t offset, std::span<char> into);

  // storage_service.cc: what shards and tools ask.
  Task<Result<Turn>> lead(const pb::DataRef& data);
  Task<Result<pb::CutReply>> cut(Caller caller, pb::CutRequest request);
  Task<Result<pb::Empty>> delete_data(Caller caller, pb::DeleteRequest request);
  Task<Status> delete_in(GroupId group, uint64_t map_version, std::vector<DataKey> keys);
  Task<Result<pb::DataList>> list_data(Caller caller, pb::ListDataRequest request);

  Roster& roster_;
  Primary primary_;
  Transport& transport_;
  BufferQuota buffers_;
  Semaphore small_transfers_;  // Bytes that travel in messages wait on no peer, nor for a buffer.
  std::map<TargetId, Traffic> traffic_;
};

}  // namespace weft
