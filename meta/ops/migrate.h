#pragma once

#include "common/proto/migration.pb.h"
#include "common/proto/tier.pb.h"
#include "meta/ops/ops.h"

// A client copies a file to new data, which a record of its session keeps from being freed. One
// batch then makes that data the file's and the old data garbage, so at any moment each has exactly
// one owner. Whoever still uses the old data finds it deleted, as after a truncate, and asks again.
namespace weft::meta {

Answer<pb::StartMigrationReply> start_migration(Shard* shard, Caller caller,
                                                pb::StartMigrationRequest request);
Answer<pb::Outcome> finish_migration(Shard* shard, Caller caller,
                                     pb::FinishMigrationRequest request);

// A fetch is a migration from an object, and is abandoned as one. This gives the file as it will
// be.
Answer<pb::Inode> start_fetch(Shard* shard, Caller caller, pb::StartFetchRequest request);
Status adopt_fetched(SessionId session, uint64_t token, pb::Inode& inode, Edit& edit);

Answer<pb::Empty> abandon_migration(Shard* shard, Caller caller,
                                    pb::AbandonMigrationRequest request);

// Frees the migrations of sessions that have ended. After a failure, the next call does.
void drop_dead_migrations(Shard& shard);

}  // namespace weft::meta
