#pragma once

#include "server/replication/roster.h"
#include "server/service/buffer_quota.h"

namespace weft {

// Serves the primaries of the groups that this reactor's targets follow. It does as it is told: the
// primary has checked fences and cuts, and keeps changes to one chunk apart.
class FollowerService : Pinned {
 public:
  FollowerService(Roster& roster, const Settings& settings);

  [[nodiscard]] const BufferQuota& buffers() const { return buffers_; }

 private:
  Task<Result<pb::FollowerReply>> put_image(Caller caller, pb::PutImageRequest request);
  Task<Result<pb::FollowerReply>> follow_group(Caller caller, pb::FollowRequest request);
  Task<Result<pb::DataList>> list_copy(Caller caller, pb::PlaceRequest request);
  Task<Result<pb::ChunkList>> list_chunks(Caller caller, pb::PlaceRequest request);
  Task<Result<pb::ChunkCheck>> check_chunk(Caller caller, pb::PlaceRequest request);
  Task<Result<pb::BlockBytes>> read_block(Caller caller, pb::PlaceRequest request);

  Roster& roster_;
  // Apart from the clients' buffers, or two primaries could each wait for the other to free one.
  BufferQuota buffers_;
};

}  // namespace weft
