#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "common/cluster/cluster_map.h"
#include "common/layout/checksum.h"

namespace weft {

// The storage server whose mover is to be asked about the inode, after that many others were
// silent. All nodes agree on the order, so one mover hears from all who want one file.
inline Result<NodeId> mover_for(const ClusterMap& map, InodeId inode, size_t silent = 0) {
  std::map<NodeId, bool> is_up;
  for (const auto& [id, target] : map.targets()) {
    if (target.duty != pb::ClusterMap::RETIRED) is_up[target.node] |= !target.down;
  }
  std::vector<std::tuple<bool, uint64_t, NodeId>> ranked;
  for (const auto& [node, up] : is_up) {
    const std::array pair{raw(inode), raw(node)};
    ranked.emplace_back(!up, checksum({reinterpret_cast<const char*>(pair.data()), sizeof pair}),
                        node);
  }
  if (ranked.empty()) return fail(EHOSTUNREACH, "the cluster has no storage server");
  std::ranges::sort(ranked);
  return std::get<NodeId>(ranked[silent % ranked.size()]);
}

}  // namespace weft
