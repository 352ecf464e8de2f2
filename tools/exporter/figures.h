#pragma once

#include "common/cluster/cluster_view.h"

namespace weft {

// Answers `figures` from now on, with a digest of the metrics of this reactor and its siblings.
void serve_figures(const ClusterView& first);

}  // namespace weft
