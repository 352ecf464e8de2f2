#pragma once

#include "common/cluster/ids.h"
#include "common/proto/base.pb.h"
#include "common/proto/quota.pb.h"
#include "common/rpc/method.h"

namespace weft {

// It keeps the limits, and the sums of the others' shares.
inline constexpr ShardId registry_shard{0};

}  // namespace weft

namespace weft::method {

// To the registry's shard.
inline constexpr Method<pb::SetQuotaRequest, pb::Standing> set_quota{
    {170, "set_quota", Repeat::replay, Lane::waiting}};

// What one shard holds for the account, exactly. Only the registry's shard adds the rest.
inline constexpr Method<pb::AccountRequest, pb::Standing> get_share{
    {171, "get_share", Repeat::rerun, Lane::normal, Needs::client_key}};

// What a shard goes by, once it has been in touch with the registry. It has no usage without a
// limit.
inline constexpr Method<pb::AccountRequest, pb::Standing> get_standing{
    {172, "get_standing", Repeat::rerun, Lane::waiting, Needs::client_key}};

inline constexpr Method<pb::Empty, pb::LabellingReport> get_labelling{{173, "get_labelling"}};

}  // namespace weft::method
