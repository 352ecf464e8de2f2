#pragma once

#include "common/proto/meta_methods.h"
#include "common/proto/migration.pb.h"

// From a client to the shard of a file that it gives another layout.
namespace weft::method {

inline constexpr Method<pb::StartMigrationRequest, pb::StartMigrationReply> start_migration{
    {165, "start_migration", Repeat::replay, Lane::normal, Needs::client_key}};
inline constexpr Mutation<pb::FinishMigrationRequest> finish_migration{
    {166, "finish_migration", Repeat::replay, Lane::normal, Needs::client_key}};
inline constexpr Method<pb::AbandonMigrationRequest, pb::Empty> abandon_migration{
    {167, "abandon_migration", Repeat::rerun, Lane::normal, Needs::client_key}};

}  // namespace weft::method
