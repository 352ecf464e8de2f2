#pragma once

#include "common/cluster/ids.h"
#include "common/proto/cluster.pb.h"
#include "common/runtime/result.h"

// How servers enter the map, as pure functions.
namespace weft {

// They keep the map well below what a node will fetch.
inline constexpr int max_servers = 8192;
inline constexpr int max_targets = 16384;
inline constexpr int max_targets_per_server = 256;
inline constexpr int max_pools_per_target = 16;
inline constexpr size_t max_pool_name_size = 64;
inline constexpr size_t max_host_size = 256;
inline constexpr int max_endings = 16;

// Refuses a report that no server could have made.
Status check_report(const pb::ServiceReport& report);

// Takes the retired targets out of the report. Fails with EMEDIUMTYPE if the whole server is
// retired.
Status leave_out_retired(const pb::ClusterMap& map, pb::ServiceReport& report);

// Whether the map already says all that the report does.
bool is_current(const pb::ClusterMap& map, const pb::ServiceReport& report);

// The map with the server, its targets and its shards in it, for mend() to finish. Nothing is ever
// taken out: a target that its server no longer reports still holds data. Fails with EEXIST if
// another server has one of the ids, and with EMEDIUMTYPE if another store held the only copy.
Result<pb::ClusterMap> with_server(pb::ClusterMap map, const pb::ServiceReport& report);

}  // namespace weft
