#include "server/service/storage_service.h"

#include <algorithm>

#include "server/replication/listings.h"
#include "server/replication/scrubber.h"
#include "server/service/request_parts.h"

namespace weft {
namespace {

// Enough to keep a drive busy, in a few megabytes.
constexpr size_t max_small_transfers = 256;

static_assert(Buffer::capacity >= chunk_size);

// A reader has the chunk repaired that it found corrupt, and learns of no other.
Task<Result<pb::ScrubReply>> scrub_for(Roster* roster, Copier* copier, Caller caller,
                                       pb::ScrubRequest request) {
  if (!request.only() && caller.rights().level != Needs::server_key) {
    co_return fail(EACCES, "a scrub takes the server key, and this is only {}",
                   name_of(caller.rights().level));
  }
  co_return co_await scrub(roster, copier, std::move(caller), std::move(request));
}

}  // namespace

StorageService::StorageService(Roster& roster, Copier& copier, const Settings& settings)
    : roster_(roster),
      primary_(roster, copier),
      transport_(roster.cluster().endpoint().transport()),
      // Followers pull from them.
      buffers_(transport_, Access::remote, settings.storage_buffers, settings.deadline),
      small_transfers_(max_small_transfers) {
  Endpoint& endpoint = roster.cluster().endpoint();
  endpoint.serve(method::write, this, &StorageService::write);
  endpoint.serve(method::read_small, this, &StorageService::read_small);
  endpoint.serve(method::read, this, &StorageService::read);
  endpoint.serve(method::read_ranges_small,
                 std::bind_front(&StorageService::read_ranges, this, ReadInto::reply));
  endpoint.serve(method::read_ranges,
                 std::bind_front(&StorageService::read_ranges, this, ReadInto::buffer));
  endpoint.serve(method::sync_group, this, &StorageService::sync_group);
  endpoint.serve(method::cut, this, &StorageService::cut);
  endpoint.serve(method::punch, this, &StorageService::punch);
  endpoint.serve(method::map_data, this, &StorageService::map_data);
  endpoint.serve(method::delete_data, this, &StorageService::delete_data);
  endpoint.serve(method::list_data, this, &StorageService::list_data);
  endpoint.serve(method::scrub, std::bind_front(scrub_for, &roster, &copier));
}

StorageService::Traffic StorageService::traffic_of(TargetId target) const {
  const auto found = traffic_.find(target);
  return found == traffic_.end() ? Traffic() : found->second;
}

Task<Result<Roster::Turn>> StorageService::lead(const pb::DataRef& data) {
  return roster_.lead(GroupId{data.group()}, data.map_version());
}

Task<Result<pb::CutReply>> StorageService::cut(Caller /*caller*/, pb::CutRequest request) {
  WEFT_CO_TRY(check_request(request));
  WEFT_CO_ASSIGN(const Turn turn, co_await lead(request.data()));
  WEFT_CO_ASSIGN(const uint64_t allocated,
                 co_await primary_.cut(turn, ref_of(request.data()), request.size()));
  pb::CutReply reply;
  reply.set_allocated_bytes(allocated);
  co_return reply;
}

Task<Result<pb::Empty>> StorageService::delete_data(Caller /*caller*/, pb::DeleteRequest request) {
  WEFT_CO_TRY(check_request(request));
  std::map<GroupId, std::vector<DataKey>> keys;
  uint64_t map_version = 0;
  for (const pb::DataRef& data : request.data()) {
    keys[GroupId{data.group()}].push_back(ref_of(data).data);
    map_version = std::max(map_version, data.map_version());
  }
  TaskGroup removals;
  for (auto& [group, data] : keys) removals.start(delete_in(group, map_version, std::move(data)));
  WEFT_CO_TRY(co_await removals.join());
  co_return pb::Empty();
}

Task<Status> StorageService::delete_in(GroupId group, uint64_t map_version,
                                       std::vector<DataKey> keys) {
  WEFT_CO_ASSIGN(const Turn turn, co_await roster_.lead(group, map_version));
  co_return co_await primary_.remove(turn, std::move(keys));
}

Task<Result<pb::DataList>> StorageService::list_data(Caller /*caller*/,
                                                     pb::ListDataRequest request) {
  const DataKey from{.group = GroupId{request.group()}, .id = DataId{request.from()}};
  WEFT_CO_ASSIGN(const auto source, co_await roster_.read(from.group, request.map_version()));
  WEFT_CO_TRY(source.store->health());
  co_return weft::list_data(*source.store, from, request.has_end() ? request.end() : UINT64_MAX);
}

}  // namespace weft
