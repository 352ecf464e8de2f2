#pragma once

#include <functional>

#include "common/cluster/cluster_view.h"
#include "common/proto/quota.pb.h"

namespace weft {

// Sets the limits, making the directory a project if need be. Returns once its whole tree is
// labelled and every shard goes by them. If it is interrupted, the shards finish by themselves.
Task<Result<pb::Standing>> set_quota(ClusterView* cluster, pb::SetQuotaRequest request,
                                     std::function<void(uint64_t names_done)> progress = nullptr);

}  // namespace weft
