#pragma once

#include <map>

#include "client/gpu/allocation.h"
#include "common/fabric/gpu_registration.h"
#include "common/runtime/sync.h"

namespace weft::gpu {

// Opens the allocation to the storage servers, or says why it cannot be done.
Result<GpuRegion> register_allocation(Transport& transport, const Allocation& allocation,
                                      const GpuTraits& traits);

// An engine's registrations. PyTorch carves many tensors from one allocation, and they share one.
// They are kept by buffer id, since an address comes back after a free with other pages behind it.
class Registrations : Pinned {
 public:
  explicit Registrations(Transport& transport) : transport_(transport) { spawn(drop_idle()); }

  // The result dies before this object does.
  Result<std::shared_ptr<const Region>> take(const Allocation& allocation, const GpuTraits& traits);

 private:
  struct Entry {
    std::unique_ptr<Region> region;
    size_t users = 0;
  };

  Task<> drop_idle();

  Transport& transport_;
  std::map<cuda::Id, Entry> by_buffer_;
  WaitQueue released_;
};

}  // namespace weft::gpu
