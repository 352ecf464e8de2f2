#pragma once

#include "common/proto/storage.pb.h"
#include "common/runtime/result.h"

// What each request must satisfy before a store sees it. A range past the largest file gets EFBIG,
// and anything else EINVAL.
namespace weft {

enum class ReadInto : uint8_t { reply, buffer };

Status check_request(const pb::WriteRequest& request);
Status check_request(const pb::ReadRequest& request, ReadInto destination);
Status check_request(const pb::ReadRangesRequest& request, ReadInto destination);
Status check_request(const pb::SyncGroupRequest& request);
Status check_request(const pb::CutRequest& request);
Status check_request(const pb::PunchRequest& request);
Status check_request(const pb::MapDataRequest& request);
Status check_request(const pb::DeleteRequest& request);
Status check_request(const pb::FenceRequest& request);

}  // namespace weft
