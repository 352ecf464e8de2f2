#pragma once

#include "common/kv/kv_store.h"
#include "common/rpc/method.h"
#include "meta/replication/replica.pb.h"

// A shard's store as it goes between copies.
namespace weft {

namespace method {

inline constexpr Method<pb::FollowShardRequest, pb::FollowShardReply> follow_shard{
    {100, "follow_shard", Repeat::replay, Lane::control}};
inline constexpr Method<pb::FollowShardRequest, pb::FollowShardReply> sync_copy{{101, "sync_copy"}};

}  // namespace method

namespace meta {

inline constexpr std::string_view position_key = "L";

// Whether the key is the shard's, and not one copy's own.
inline bool is_shared_key(std::string_view key) { return key != "V" && key != position_key; }

Result<pb::LogPosition> position_of(KvStore& store);

// From that key on, and about a message's worth.
Result<pb::KeyRange> next_range(KvStore& store, const std::string& first);
Result<uint64_t> digest_of(KvStore& store, const pb::KeyRange& range);

// What makes another store equal to this one within the range.
Result<pb::StoreBatch> copy_of(KvStore& store, const pb::KeyRange& range);

pb::StoreBatch encode(const Batch& batch);
Status apply(const pb::StoreBatch& batch, KvStore& store);

}  // namespace meta
}  // namespace weft
