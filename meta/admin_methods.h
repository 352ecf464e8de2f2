#pragma once

#include "common/proto/meta.pb.h"
#include "common/rpc/method.h"
#include "meta/admin.pb.h"

// Calls from fsck, scrub and backup to a shard.
namespace weft::method {

// These three give EAGAIN if another pause is in force, or if this one has lapsed.
inline constexpr Method<pb::SnapshotRequest, pb::Empty> pause_commits{
    {110, "pause_commits", Repeat::replay, Lane::control}};
inline constexpr Method<pb::SnapshotRequest, pb::Empty> take_snapshot{
    {111, "take_snapshot", Repeat::replay, Lane::control}};
inline constexpr Method<pb::SnapshotRequest, pb::Empty> resume_commits{
    {112, "resume_commits", Repeat::replay, Lane::control}};

inline constexpr Method<pb::SettleRequest, pb::SettleReply> settle_snapshot{
    {113, "settle_snapshot", Repeat::replay}};
inline constexpr Method<pb::ReadRecordsRequest, pb::RecordPage> read_records{{114, "read_records"}};
inline constexpr Method<pb::SnapshotRequest, pb::Empty> drop_snapshot{{115, "drop_snapshot"}};
inline constexpr Method<pb::InodeRequest, pb::FileProbe> probe_file{{116, "probe_file"}};
inline constexpr Method<pb::Repair, pb::RepairReply> repair{
    {117, "repair", Repeat::replay, Lane::waiting}};

}  // namespace weft::method
