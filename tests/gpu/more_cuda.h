#pragma once

#include <cstdint>

#include "client/gpu/cuda_abi.h"

// The driver's calls that only the tests make, as an application would.
namespace weft::gpu::cuda {

inline constexpr unsigned attach_global = 1;

struct Location {
  unsigned type = 1;  // A GPU.
  int ordinal = 0;
};

struct PhysicalProperties {
  unsigned type = 1;  // Pinned.
  unsigned handle_types = 0;
  Location location;
  void* windows_only = nullptr;
  uint8_t compression = 0;
  uint8_t rdma_capable = 0;
  uint8_t reserved[6] = {};
};

struct AccessRule {
  Location location;
  unsigned flags = 3;  // Read and write.
};

}  // namespace weft::gpu::cuda

#define WEFT_MORE_CUDA_CALLS(X)                                                         \
  X(allocate_managed, cuMemAllocManaged, , cuda::Pointer*, size_t, unsigned)            \
  X(reserve, cuMemAddressReserve, , cuda::Pointer*, size_t, size_t, cuda::Pointer,      \
    unsigned long long)                                                                 \
  X(create_physical, cuMemCreate, , cuda::Id*, size_t, const cuda::PhysicalProperties*, \
    unsigned long long)                                                                 \
  X(map, cuMemMap, , cuda::Pointer, size_t, size_t, cuda::Id, unsigned long long)       \
  X(set_access, cuMemSetAccess, , cuda::Pointer, size_t, const cuda::AccessRule*, size_t)
