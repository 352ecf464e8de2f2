#pragma once

#include "common/proto/meta_methods.h"
#include "common/proto/tier.pb.h"

namespace weft::method {

// To a storage server, for its mover.
inline constexpr Method<pb::MoveRequest, pb::MoveReply> move_file{
    {205, "move_file", Repeat::replay, Lane::waiting, Needs::client_key}};
inline constexpr Method<pb::Attachment, pb::Empty> probe_bucket{
    {206, "probe_bucket", Repeat::replay, Lane::waiting}};
inline constexpr Method<pb::ImportRequest, pb::ImportReply> import_page{
    {207, "import_page", Repeat::replay, Lane::waiting}};
// Starts a pass over the directory, unless one is under way, and does not wait for it.
inline constexpr Method<pb::InodeRequest, pb::Empty> apply_policy{{208, "apply_policy"}};

// To a shard.
inline constexpr Method<pb::AttachRequest, pb::Empty> attach{{210, "attach", Repeat::replay}};
inline constexpr Mutation<pb::ChangeObjectRequest> change_object{
    {211, "change_object", Repeat::replay, Lane::waiting}};
inline constexpr Method<pb::StartFetchRequest, pb::Inode> start_fetch{
    {212, "start_fetch", Repeat::replay}};
inline constexpr Method<pb::DependentRequest, pb::DependentReply> find_dependent{
    {213, "find_dependent"}};

}  // namespace weft::method
