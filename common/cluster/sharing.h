#pragma once

#include <string>

#include "common/cluster/ids.h"
#include "common/proto/cluster.pb.h"
#include "common/rpc/requester.h"
#include "common/runtime/result.h"
#include "common/runtime/units.h"

// The terms on which jobs share the targets, as the cluster map keeps them.
namespace weft {

inline constexpr uint32_t default_weight = 100;
inline constexpr uint32_t max_weight = 10000;
inline constexpr uint64_t least_cap = 64 * kib;
inline constexpr int max_jobs_with_terms = 1024;

// "slurm:4211", "user:1000", "background" or "unknown".
std::string name_of(JobId job);

// The defaults, unless others were set.
pb::Sharing::Terms terms_of(const pb::Sharing& sharing, JobId job);

Result<pb::Sharing> with_change(pb::Sharing sharing, const pb::SetSharingRequest& change);

}  // namespace weft
