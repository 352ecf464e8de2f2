#pragma once

#include "common/cluster/cluster_map.h"
#include "common/proto/inode.pb.h"

namespace weft::meta {

// Whether a file's layout is as good an answer to the wish as `placed`, which was just made for it.
// Which targets they have matters only where the wish names them.
bool meets_wish(const pb::Layout& layout, const pb::LayoutSpec& wish, const pb::Layout& placed,
                const ClusterMap& map);

}  // namespace weft::meta
