#pragma once

#include <map>

#include "tools/check/snapshot.h"

namespace weft::check {

// Every path of each of these inodes, from the root of the filesystem. Where the way up ends
// before the root, a path starts with "<inode N>".
Task<Result<std::map<InodeId, std::vector<std::string>>>> paths_of(Snapshot& snapshot,
                                                                   std::set<InodeId> wanted);

}  // namespace weft::check
