#pragma once

#include <string>

#include "common/proto/control.pb.h"
#include "common/proto/migration.pb.h"
#include "common/proto/quota.pb.h"
#include "common/proto/seal.pb.h"
#include "common/proto/tier.pb.h"
#include "common/runtime/result.h"

// Asks and tells the mount that a path is on. A path that is on none fails with EOPNOTSUPP.
namespace weft {

Result<pb::MountInfo> mount_info_of(const std::string& path);
Result<pb::MountStats> mount_stats_of(const std::string& path);
Result<pb::PathInfo> path_info_of(const std::string& path);
Result<pb::Standing> project_quota_of(const std::string& path);
Result<pb::Standing> user_quota_at(const std::string& path, uint32_t uid);

// The wish with the directory's policies, if the directory is on a mount and has any.
pb::LayoutSpec placed_as_in(const std::string& directory, pb::LayoutSpec spec);

Status set_layout(const std::string& path, const pb::LayoutSpec& spec);
Status make_spread_directory(const std::string& path, const pb::DirectorySpec& spread);

// For a file that is open on a mount. A migration's failure comes as one, and not in its progress.
Result<pb::MigrationProgress> step_migration(int fd, const pb::MigrationStep& step);
Result<pb::SealProgress> step_sealing(int fd, const pb::SealStep& step);
Result<pb::WarmProgress> step_warming(int fd, const pb::WarmStep& step);

// For a file that is open on a mount. Fails with ETXTBSY if any node has it open for writing.
Status check_closed(int fd);

// While the file stays open, its reads pass by the node's cache drive.
Status skip_cache(int fd);

// Returns once the servers have archived, released, fetched or verified that open file.
Status move_file(int fd, const pb::MoveRequest& request);

// The directory that holds the path's last name.
std::string parent_of(const std::string& path);

}  // namespace weft
