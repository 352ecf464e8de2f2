#include "meta/store/inode_check.h"

#include <sys/stat.h>

#include <algorithm>

#include "common/layout/layout.h"
#include "common/layout/partition.h"

namespace weft::meta {
namespace {

bool covers_all_hashes(const pb::PartitionMap& map) {
  const auto& ranges = map.ranges();
  return !ranges.empty() && ranges.begin()->first_hash() == 0 &&
         ranges.rbegin()->first_hash() <= max_name_hash &&
         std::ranges::adjacent_find(ranges, std::ranges::greater_equal(),
                                    &pb::PartitionMap::Range::first_hash) == ranges.end();
}

}  // namespace

Status check_inode(const pb::Inode& inode) {
  const auto damaged = [&inode](std::string_view why) {
    return fail(EIO, "inode {} is damaged: {}", inode.id(), why);
  };
  if (inode.size() > max_file_size) return damaged("its size is impossible");
  if (S_ISDIR(inode.mode()) && !covers_all_hashes(inode.partitions())) {
    return damaged("its partitions do not cover all names");
  }
  if (S_ISREG(inode.mode())) {
    if (const Status layout = check_layout(inode.layout()); !layout)
      return damaged(layout.error().cause);
  }
  return {};
}

}  // namespace weft::meta
