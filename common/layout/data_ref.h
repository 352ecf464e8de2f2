#pragma once

#include "common/cluster/cluster_map.h"
#include "common/proto/inode.pb.h"
#include "common/proto/storage.pb.h"

namespace weft {

// How a request to a target names a file's data in one group.
inline pb::DataRef data_ref(const pb::Inode& inode, GroupId group, const ClusterMap& map) {
  pb::DataRef data;
  data.set_group(raw(group));
  data.set_map_version(map.version());
  data.set_data_id(inode.data_id());
  data.set_layout_generation(inode.layout_generation());
  data.set_truncate_generation(inode.truncate_generation());
  if (inode.has_capabilities()) *data.mutable_capabilities() = inode.capabilities();
  return data;
}

}  // namespace weft
