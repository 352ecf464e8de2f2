#pragma once

#include "client/gpu/allocation.h"

namespace weft::gpu {

// The checksum kernel in the allocation's context. The first call for a context loads it, which
// can wait for the GPU, and it then lasts as long as the context does.
Result<cuda::Function> checksum_kernel(const Allocation& allocation);

}  // namespace weft::gpu
