// Holds our own declarations of the CUDA driver against the toolkit's.

#include <gtest/gtest.h>

#if __has_include(<cuda.h>)
#include <cuda.h>

#include "../more_cuda.h"

namespace weft::gpu {
namespace {

// A parameter as the machine sees it: its size, and that of what it points at, where that is known.
template <class T>
std::string shape_of() {
  if constexpr (std::is_pointer_v<T>) {
    return "*" + shape_of<std::remove_pointer_t<T>>();
  } else if constexpr (requires { sizeof(T); }) {
    return std::to_string(sizeof(T));
  } else {
    return "?";
  }
}

template <class Code, class... Parameters>
std::string shape_of_call(std::type_identity<Code(Parameters...)> /*call*/) {
  return (shape_of<Code>() + ... + (" " + shape_of<Parameters>()));
}

#define WEFT_TEXT(symbol) #symbol
#define WEFT_COMPARE(name, symbol, suffix, ...)                           \
  EXPECT_STREQ(#symbol #suffix, WEFT_TEXT(symbol));                       \
  EXPECT_EQ(shape_of_call(std::type_identity<cuda::Code(__VA_ARGS__)>()), \
            shape_of_call(std::type_identity<decltype(symbol)>()))        \
      << #symbol;

TEST(CudaAbi, CallsHaveTheToolkitsSymbolsAndParameters){WEFT_CUDA_CALLS(WEFT_COMPARE)
                                                            WEFT_MORE_CUDA_CALLS(WEFT_COMPARE)}
#define WEFT_SAME(ours, theirs) \
  EXPECT_EQ(static_cast<unsigned>(cuda::ours), static_cast<unsigned>(theirs))

TEST(CudaAbi, NumbersAreTheToolkits) {
  WEFT_SAME(Code::success, CUDA_SUCCESS);
  WEFT_SAME(Code::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY);
  WEFT_SAME(Code::not_initialized, CUDA_ERROR_NOT_INITIALIZED);
  WEFT_SAME(Code::no_device, CUDA_ERROR_NO_DEVICE);
  WEFT_SAME(Code::not_supported, CUDA_ERROR_NOT_SUPPORTED);
  WEFT_SAME(DeviceAttribute::capability_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  WEFT_SAME(DeviceAttribute::capability_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  WEFT_SAME(DeviceAttribute::rdma_supported, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED);
  WEFT_SAME(DeviceAttribute::rdma_flush_options,
            CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS);
  WEFT_SAME(DeviceAttribute::rdma_writes_ordering,
            CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
  WEFT_SAME(DeviceAttribute::dmabuf_supported, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
  WEFT_SAME(PointerAttribute::context, CU_POINTER_ATTRIBUTE_CONTEXT);
  WEFT_SAME(PointerAttribute::memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
  WEFT_SAME(PointerAttribute::sync_memops, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
  WEFT_SAME(PointerAttribute::buffer_id, CU_POINTER_ATTRIBUTE_BUFFER_ID);
  WEFT_SAME(PointerAttribute::is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED);
  WEFT_SAME(PointerAttribute::device_ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
  WEFT_SAME(PointerAttribute::range_start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
  WEFT_SAME(PointerAttribute::range_size, CU_POINTER_ATTRIBUTE_RANGE_SIZE);
  WEFT_SAME(memory_type_host, CU_MEMORYTYPE_HOST);
  WEFT_SAME(memory_type_device, CU_MEMORYTYPE_DEVICE);
  WEFT_SAME(stream_non_blocking, CU_STREAM_NON_BLOCKING);
  WEFT_SAME(capture_mode_relaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
  WEFT_SAME(host_device_mapped, CU_MEMHOSTALLOC_DEVICEMAP);
  WEFT_SAME(handle_type_dmabuf, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
  WEFT_SAME(flush_from_host, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST);
  WEFT_SAME(flush_current_context, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX);
  WEFT_SAME(visible_to_owner, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
  WEFT_SAME(visible_to_owner, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER);
  WEFT_SAME(attach_global, CU_MEM_ATTACH_GLOBAL);
  WEFT_SAME(Location().type, CU_MEM_LOCATION_TYPE_DEVICE);
  WEFT_SAME(PhysicalProperties().type, CU_MEM_ALLOCATION_TYPE_PINNED);
  WEFT_SAME(AccessRule().flags, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  EXPECT_EQ(offsetof(cuda::PhysicalProperties, rdma_capable),
            offsetof(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable));
}

}  // namespace
}  // namespace weft::gpu
#else
TEST(CudaAbi, IsTheToolkits) { GTEST_SKIP() << "there is no CUDA toolkit to compare with"; }
#endif
