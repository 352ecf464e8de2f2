#pragma once

#include "meta/placement/policy.h"

namespace weft::meta::policy {

// Stays on the shard of its name, so that mkdir and rmdir are no transactions across shards.
inline uint64_t own_shard(const NewDirectory& /*directory*/, Occasion& occasion) {
  return raw(occasion.shard);
}

inline constexpr DirectoryPolicy with_parent{.name = "parent", .choose = own_shard};

}  // namespace weft::meta::policy
