#pragma once

#include <functional>

#include "common/fabric/transport.h"
#include "common/runtime/descriptor.h"

// Opening a GPU's memory to peers. Only they move its bytes: it is never the local side of a pull
// or a push, so the provider never touches it.
namespace weft {

struct GpuRange {
  std::span<char> memory;
  int device = 0;  // CUDA's ordinal.

  // Gives a dmabuf of the whole pages that hold the memory.
  std::function<Result<Descriptor>()> export_dmabuf;
};

struct GpuRegion {
  std::unique_ptr<Region> region;
  std::string_view method;  // "dmabuf" or "peermem".
};

// What a transport also is, if it can register GPU memory at all.
class GpuRegistrar {
 public:
  virtual Result<GpuRegion> register_gpu_memory(const GpuRange& range) = 0;

 protected:
  ~GpuRegistrar() = default;
};

// A failure gives the reason for each method, and how to mend it.
inline Result<GpuRegion> register_gpu_memory(Transport& transport, const GpuRange& range) {
  auto* registrar = dynamic_cast<GpuRegistrar*>(&transport);
  if (registrar == nullptr) return fail(EOPNOTSUPP, "this transport cannot reach GPU memory");
  return registrar->register_gpu_memory(range);
}

}  // namespace weft
