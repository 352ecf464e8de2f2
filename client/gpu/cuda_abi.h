#pragma once

#include <cstddef>

// The little of the CUDA driver's ABI that Weft uses, so that it builds without a toolkit. Where
// there is one, tests/gpu/abi_test.cc holds all of this against cuda.h.
namespace weft::gpu::cuda {

using Pointer = unsigned long long;
using Id = unsigned long long;
using Device = int;
using Context = struct OpaqueContext*;
using Stream = struct OpaqueStream*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;

enum class Code : unsigned {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  not_initialized = 3,
  no_device = 100,
  invalid_image = 200,
  invalid_context = 201,
  not_found = 500,
  not_supported = 801,
};

enum class DeviceAttribute : unsigned {
  capability_major = 75,
  capability_minor = 76,
  rdma_supported = 116,
  rdma_flush_options = 117,
  rdma_writes_ordering = 118,
  dmabuf_supported = 124,
};

enum class PointerAttribute : unsigned {
  context = 1,
  memory_type = 2,
  sync_memops = 6,
  buffer_id = 7,
  is_managed = 8,
  device_ordinal = 9,
  range_start = 11,
  range_size = 12,
};

inline constexpr unsigned memory_type_host = 1;
inline constexpr unsigned memory_type_device = 2;
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr unsigned capture_mode_relaxed = 2;
inline constexpr unsigned host_device_mapped = 2;
inline constexpr unsigned handle_type_dmabuf = 1;
inline constexpr unsigned flush_from_host = 1;
inline constexpr unsigned flush_current_context = 0;
inline constexpr unsigned visible_to_owner = 100;  // Both an ordering and a flush's scope.

}  // namespace weft::gpu::cuda

// Our name, cuda.h's name, the suffix of the symbol that it stands for, and the parameters. A
// symbol without its suffix exists too, with the 32-bit ABI of CUDA 3.
#define WEFT_CUDA_CALLS(X)                                                                      \
  X(init, cuInit, , unsigned)                                                                   \
  X(version, cuDriverGetVersion, , int*)                                                        \
  X(error_name, cuGetErrorName, , cuda::Code, const char**)                                     \
  X(device_count, cuDeviceGetCount, , int*)                                                     \
  X(device_at, cuDeviceGet, , cuda::Device*, int)                                               \
  X(device_name, cuDeviceGetName, , char*, int, cuda::Device)                                   \
  X(device_attribute, cuDeviceGetAttribute, , int*, cuda::DeviceAttribute, cuda::Device)        \
  X(primary_state, cuDevicePrimaryCtxGetState, , cuda::Device, unsigned*, int*)                 \
  X(retain_primary, cuDevicePrimaryCtxRetain, , cuda::Context*, cuda::Device)                   \
  X(release_primary, cuDevicePrimaryCtxRelease, _v2, cuda::Device)                              \
  X(push_context, cuCtxPushCurrent, _v2, cuda::Context)                                         \
  X(pop_context, cuCtxPopCurrent, _v2, cuda::Context*)                                          \
  X(context_id, cuCtxGetId, , cuda::Context, cuda::Id*)                                         \
  X(synchronize_context, cuCtxSynchronize, , void)                                              \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, , unsigned*)                      \
  X(pointer_attributes, cuPointerGetAttributes, , unsigned, cuda::PointerAttribute*, void**,    \
    cuda::Pointer)                                                                              \
  X(set_pointer_attribute, cuPointerSetAttribute, , const void*, cuda::PointerAttribute,        \
    cuda::Pointer)                                                                              \
  X(mapped_range, cuMemGetAddressRange, _v2, cuda::Pointer*, size_t*, cuda::Pointer)            \
  X(export_range, cuMemGetHandleForAddressRange, , void*, cuda::Pointer, size_t, unsigned,      \
    unsigned long long)                                                                         \
  X(allocate, cuMemAlloc, _v2, cuda::Pointer*, size_t)                                          \
  X(free, cuMemFree, _v2, cuda::Pointer)                                                        \
  X(allocate_pinned, cuMemHostAlloc, , void**, size_t, unsigned)                                \
  X(free_pinned, cuMemFreeHost, , void*)                                                        \
  X(pin, cuMemHostRegister, _v2, void*, size_t, unsigned)                                       \
  X(unpin, cuMemHostUnregister, , void*)                                                        \
  X(copy_to_device, cuMemcpyHtoDAsync, _v2, cuda::Pointer, const void*, size_t, cuda::Stream)   \
  X(copy_to_host, cuMemcpyDtoHAsync, _v2, void*, cuda::Pointer, size_t, cuda::Stream)           \
  X(create_stream, cuStreamCreate, , cuda::Stream*, unsigned)                                   \
  X(destroy_stream, cuStreamDestroy, _v2, cuda::Stream)                                         \
  X(synchronize_stream, cuStreamSynchronize, , cuda::Stream)                                    \
  X(load_module, cuModuleLoadData, , cuda::Module*, const void*)                                \
  X(find_function, cuModuleGetFunction, , cuda::Function*, cuda::Module, const char*)           \
  X(launch, cuLaunchKernel, , cuda::Function, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, unsigned, cuda::Stream, void**, void**)                                           \
  X(flush_rdma_writes, cuFlushGPUDirectRDMAWrites, , unsigned, unsigned)
