#pragma once

#include <map>
#include <string>

#include "common/cluster/ids.h"
#include "meta/coordinator/copy_rules.h"
#include "meta/coordinator/homes.h"

// Brings the map's groups and shards in line with the servers that there are. Pure functions.
namespace weft {

struct CopyWishes {
  uint32_t copies = 1;
  std::map<std::string, uint32_t> pool_copies;

  // Partners are first chosen once so many targets have joined, so that the early ones do not
  // take them all.
  size_t targets = 0;
};

// An edit counts only if it comes from the server of the primary.
void apply_edits(pb::ClusterMap& map, NodeId sender, const pb::EditCopiesRequest& request,
                 const Conditions& conditions);

// Every change to the map ends with this.
void mend(pb::ClusterMap& map, const CopyWishes& wishes, const Conditions& conditions);

}  // namespace weft
