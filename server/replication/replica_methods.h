#pragma once

#include "common/proto/storage_methods.h"
#include "server/replication/replica.pb.h"

// A follower waits for nothing but its drive, so these never wait for each other across servers.
namespace weft::method {

inline constexpr Method<pb::Vouch, pb::Vouch> vouch{{33, "vouch", Repeat::rerun, Lane::control}};
inline constexpr Method<pb::PutImageRequest, pb::FollowerReply> put_image{
    {34, "put_image", Repeat::replay}};
inline constexpr Method<pb::FollowRequest, pb::FollowerReply> follow_group{
    {35, "follow_group", Repeat::replay}};
inline constexpr Method<pb::PlaceRequest, pb::DataList> list_copy{{36, "list_copy"}};
inline constexpr Method<pb::PlaceRequest, pb::ChunkList> list_chunks{{37, "list_chunks"}};
inline constexpr Method<pb::PlaceRequest, pb::ChunkCheck> check_chunk{{38, "check_chunk"}};
inline constexpr Method<pb::PlaceRequest, pb::BlockBytes> read_block{{39, "read_block"}};

}  // namespace weft::method
