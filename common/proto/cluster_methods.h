#pragma once

#include "common/proto/base.pb.h"
#include "common/proto/cluster.pb.h"
#include "common/rpc/method.h"

namespace weft::method {

// Every service.
inline constexpr Method<pb::Empty, pb::ServiceReport> report{
    {1, "report", Repeat::rerun, Lane::control, Needs::pass}};

// The coordinator.
inline constexpr Method<pb::AllotRequest, pb::AllotReply> allot{{15, "allot"}};
inline constexpr Method<pb::AnnounceRequest, pb::AnnounceReply> announce{{2, "announce"}};
inline constexpr Method<pb::GetMapRequest, pb::GetMapReply> get_map{
    {3, "get_map", Repeat::rerun, Lane::normal, Needs::pass}};
inline constexpr Method<pb::Empty, pb::Usage> get_usage{
    {4, "get_usage", Repeat::rerun, Lane::normal, Needs::pass}};
inline constexpr Method<pb::EditCopiesRequest, pb::AnnounceReply> edit_copies{{5, "edit_copies"}};
inline constexpr Method<pb::ReshapeRequest, pb::AnnounceReply> reshape{{9, "reshape"}};
inline constexpr Method<pb::LoadsRequest, pb::Loads> get_loads{{235, "get_loads"}};
inline constexpr Method<pb::SetSharingRequest, pb::AnnounceReply> set_sharing{{180, "set_sharing"}};

// Each reactor of a storage server.
inline constexpr Method<pb::JobUseRequest, pb::JobUseReply> job_use{{181, "job_use"}};

}  // namespace weft::method
