#pragma once

#include "common/proto/seal.pb.h"
#include "common/rpc/method.h"

namespace weft {

inline constexpr int max_inodes_per_seal = 512;

// For this long, not even root can remove what a user has sealed.
inline constexpr uint32_t max_seal_cache_seconds = 3600;

namespace method {

inline constexpr Method<pb::SealRequest, pb::SealReply> seal{
    {190, "seal", Repeat::replay, Lane::waiting, Needs::client_key}};

}  // namespace method
}  // namespace weft
