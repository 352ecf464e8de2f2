#include "client/api/memory.h"

#include "client/api/host_memory.h"
#include "client/api/weft.h"
#include "client/gpu/gpu_memory.h"

namespace weft::api {

Result<std::unique_ptr<Memory>> adopt_memory(std::span<char> memory, uint32_t flags) {
  auto on_gpu = gpu::adopt_memory(memory, {.strict = (flags & WEFT_STRICT) != 0,
                                           .synchronized = (flags & WEFT_SYNCHRONIZED) != 0});
  if (!on_gpu || *on_gpu) return on_gpu;
  auto on_host = adopt_host_memory(memory, (flags & WEFT_SOURCE_ONLY) == 0);
  if (!on_host) on_host.error().cause += gpu::why_unrecognised();
  return on_host;
}

}  // namespace weft::api
