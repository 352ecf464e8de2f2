#pragma once

#include "common/fabric/fabric_transport.h"

namespace weft::commands {

struct GpuPath {
  std::string path;  // "direct", "staged" or "none", of the worst GPU.
  std::string reason;
  size_t gpus = 0;
};

// What "weft gpu check" finds without a trial transfer. If the options lead to no peer, the fabric
// is the one that "weft up" would choose.
Result<GpuPath> find_gpu_path(const FabricOptions& fabric);

}  // namespace weft::commands
