// The stand-in's side of the CUDA driver API: one GPU with one context.

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

#include "../more_cuda.h"
#include "client/gpu/checksum_kernel.h"
#include "gpu.h"

namespace weft::gpu::stand_in {
namespace {

using cuda::Code;
using cuda::Pointer;
using enum cuda::Code;

// A real driver copies larger ones synchronously, unless the host's memory is pinned.
constexpr size_t max_pageable_copy = 64 << 10;
constexpr uint32_t fatbin_magic = 0xBA55ED50;

Gpu& gpu = the_gpu();
auto* const the_context = reinterpret_cast<cuda::Context>(&gpu);
auto* const the_module = reinterpret_cast<cuda::Module>(&gpu.ranges);
auto* const the_kernel = reinterpret_cast<cuda::Function>(&gpu.pinned);
thread_local int context_depth = 0;

Code once_started(const auto& body) {
  if (gpu.forked) return not_initialized;
  const std::scoped_lock lock(gpu.mutex);
  if (!gpu.started) return not_initialized;
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return success;
  } else {
    return body();
  }
}

Code in_context(const auto& body) {
  return context_depth > 0 ? once_started(body) : invalid_context;
}

Code allocate(Range::Kind kind, Pointer* pointer, size_t size) {
  *pointer = gpu.ranges.emplace_back(kind, size).start;
  return success;
}

void finish(Stream& stream) {
  for (const auto& work : std::exchange(stream, {})) work();
}

// The work finds its range only when it runs, so that memory freed meanwhile shows.
Code queue_copy(cuda::Stream stream, Pointer device, const void* host, size_t size,
                std::function<void(Range&)> copy) {
  return in_context([&] {
    if (gpu.find(device, size) == nullptr) return invalid_value;
    require(stream == nullptr || size <= max_pageable_copy || gpu.is_pinned(host, size),
            "a large asynchronous copy has pinned memory");
    gpu.streams.at(stream).emplace_back([=] {
      require(gpu.find(device, size) != nullptr, "memory outlives its copies");
      copy(*gpu.find(device));
    });
    return success;
  });
}

void run_kernel(ChecksumJob job, unsigned threads) {
  const auto bytes = reinterpret_cast<Pointer>(job.bytes);
  const Range* range = gpu.find(bytes, job.size);
  require(range != nullptr, "a kernel reads GPU memory");
  require(range->sync_memops || range->kind == Range::Kind::reserved,
          "memory for RDMA has SYNC_MEMOPS");
  const size_t blocks = ((job.skipped + job.size - 1) / job.block_size) + 1;
  require(gpu.is_pinned(job.sums, blocks * sizeof *job.sums), "a kernel writes to pinned memory");
  job.bytes = reinterpret_cast<const uint8_t*>(range->bytes_at(bytes));
  for (unsigned thread = 0; thread < threads; ++thread) checksum_block(job, thread);
}

void tell(Pointer pointer, cuda::PointerAttribute attribute, void* value) {
  using enum cuda::PointerAttribute;
  const auto give = [value]<class Fact>(Fact fact) { *static_cast<Fact*>(value) = fact; };
  const Range* range = gpu.find(pointer);
  if (range == nullptr) {
    const bool pinned = gpu.is_pinned(reinterpret_cast<const void*>(pointer), 1);
    if (attribute == memory_type) give(pinned ? cuda::memory_type_host : 0);
    return;
  }
  switch (attribute) {
    case context:
      return give(range->kind == Range::Kind::reserved ? nullptr : the_context);
    case memory_type:
      return give(cuda::memory_type_device);
    case sync_memops:
      return give(range->sync_memops);
    case buffer_id:
      return give(range->id);
    case is_managed:
      return give(range->kind == Range::Kind::managed);
    case device_ordinal:
      return give(0);
    case range_start:
      return give(range->start);
    case range_size:
      return give(range->size);
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
extern "C" {

// Declared from the library's own table, so that no definition can differ from it.
#define WEFT_CUDA_DECLARE(name, symbol, suffix, ...) Code symbol##suffix(__VA_ARGS__);
WEFT_CUDA_CALLS(WEFT_CUDA_DECLARE)
WEFT_MORE_CUDA_CALLS(WEFT_CUDA_DECLARE)

Code cuInit(unsigned /*flags*/) {
  if (gpu.forked) return not_initialized;
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && *visible == '\0') return no_device;
  const std::scoped_lock lock(gpu.mutex);
  if (!std::exchange(gpu.started, true))
    ::pthread_atfork(nullptr, nullptr, [] { gpu.forked = true; });
  return success;
}

Code cuDriverGetVersion(int* version) {
  *version = 12040;
  return success;
}

Code cuGetErrorName(Code code, const char** name) {
  *name = code == out_of_memory ? "CUDA_ERROR_OUT_OF_MEMORY" : nullptr;
  return *name != nullptr ? success : invalid_value;
}

Code cuDeviceGetCount(int* count) {
  return once_started([&] { *count = 1; });
}

Code cuDeviceGet(cuda::Device* device, int ordinal) {
  *device = ordinal;
  return once_started([&] { return ordinal == 0 ? success : invalid_value; });
}

Code cuDeviceGetName(char* name, int size, cuda::Device /*device*/) {
  return once_started([&] { std::strncpy(name, "Stand-in for a GPU", size); });
}

Code cuDeviceGetAttribute(int* value, cuda::DeviceAttribute attribute, cuda::Device /*device*/) {
  using enum cuda::DeviceAttribute;
  const bool zero = attribute == capability_minor || attribute == rdma_writes_ordering;
  return once_started([&] { *value = attribute == capability_major ? 8 : int{!zero}; });
}

Code cuDevicePrimaryCtxGetState(cuda::Device /*device*/, unsigned* /*flags*/, int* active) {
  return once_started([&] { *active = int{gpu.references > 0}; });
}

Code cuDevicePrimaryCtxRetain(cuda::Context* context, cuda::Device /*device*/) {
  *context = the_context;
  return once_started([] { ++gpu.references; });
}

Code cuDevicePrimaryCtxRelease_v2(cuda::Device /*device*/) {
  return once_started([] { require(--gpu.references > 0, "the context outlives its users"); });
}

Code cuCtxPushCurrent_v2(cuda::Context context) {
  return context == the_context ? once_started([] { ++context_depth; }) : invalid_context;
}

Code cuCtxPopCurrent_v2(cuda::Context* context) {
  *context = the_context;
  return in_context([] { --context_depth; });
}

Code cuCtxGetId(cuda::Context context, cuda::Id* id) {
  return context == the_context ? once_started([&] { *id = 1; }) : invalid_context;
}

Code cuCtxSynchronize() {
  return in_context([] {
    for (auto& [handle, stream] : gpu.streams) finish(stream);
  });
}

Code cuThreadExchangeStreamCaptureMode(unsigned* /*mode*/) { return success; }

Code cuPointerGetAttributes(unsigned count, cuda::PointerAttribute* attributes, void** values,
                            Pointer pointer) {
  return once_started([&] {
    for (unsigned i = 0; i < count; ++i) tell(pointer, attributes[i], values[i]);
  });
}

Code cuPointerSetAttribute(const void* value, cuda::PointerAttribute attribute, Pointer pointer) {
  return in_context([&] {
    Range* range = gpu.find(pointer);
    if (range == nullptr || attribute != cuda::PointerAttribute::sync_memops) return invalid_value;
    if (range->kind == Range::Kind::reserved) return not_supported;
    range->sync_memops = *static_cast<const unsigned*>(value) == 1;
    return success;
  });
}

Code cuMemGetAddressRange_v2(Pointer* start, size_t* size, Pointer pointer) {
  return in_context([&] {
    const Range* range = gpu.find(pointer);
    if (range == nullptr) return not_found;
    std::tie(*start, *size) = *std::prev(range->mapped.upper_bound(pointer));
    return success;
  });
}

// The descriptor is a file that holds the range's first address.
Code cuMemGetHandleForAddressRange(void* handle, Pointer start, size_t size, unsigned type,
                                   unsigned long long /*flags*/) {
  return in_context([&] {
    if (type != cuda::handle_type_dmabuf || (start | size) % 4096 != 0) return invalid_value;
    const int fd = *static_cast<int*>(handle) = ::memfd_create("dmabuf", MFD_CLOEXEC);
    return ::write(fd, &start, sizeof start) == sizeof start ? success : out_of_memory;
  });
}

Code cuMemAlloc_v2(Pointer* pointer, size_t size) {
  return in_context([&] { return allocate(Range::Kind::plain, pointer, size); });
}

Code cuMemAllocManaged(Pointer* pointer, size_t size, unsigned /*flags*/) {
  return in_context([&] { return allocate(Range::Kind::managed, pointer, size); });
}

Code cuMemAddressReserve(Pointer* pointer, size_t size, size_t /*alignment*/, Pointer /*wish*/,
                         unsigned long long /*flags*/) {
  return once_started([&] { return allocate(Range::Kind::reserved, pointer, size); });
}

Code cuMemCreate(cuda::Id* /*handle*/, size_t /*size*/,
                 const cuda::PhysicalProperties* /*properties*/, unsigned long long /*flags*/) {
  return success;
}

Code cuMemMap(Pointer pointer, size_t size, size_t /*offset*/, cuda::Id /*handle*/,
              unsigned long long /*flags*/) {
  return once_started([&] { gpu.find_reserved(pointer)->mapped[pointer] = size; });
}

Code cuMemSetAccess(Pointer /*pointer*/, size_t /*size*/, const cuda::AccessRule* /*rules*/,
                    size_t /*count*/) {
  return success;
}

Code cuMemFree_v2(Pointer pointer) {
  return in_context([&] {
    const auto is_it = [pointer](const Range& range) { return range.start == pointer; };
    require(gpu.ranges.remove_if(is_it) == 1, "what is freed was allocated");
  });
}

Code cuMemHostRegister_v2(void* bytes, size_t size, unsigned /*flags*/) {
  return in_context([&] {
    require(!gpu.is_pinned(bytes, 1), "memory is pinned once, and unpinned before it is reused");
    gpu.pinned[static_cast<char*>(bytes)] = size;
  });
}

Code cuMemHostUnregister(void* bytes) {
  return in_context(
      [&] { require(gpu.pinned.erase(static_cast<char*>(bytes)) == 1, "it is pinned"); });
}

Code cuMemHostAlloc(void** bytes, size_t size, unsigned /*flags*/) {
  return in_context([&] { gpu.pinned[static_cast<char*>(*bytes = std::malloc(size))] = size; });
}

Code cuMemFreeHost(void* bytes) {
  const Code code = cuMemHostUnregister(bytes);
  if (code == success) std::free(bytes);
  return code;
}

Code cuMemcpyHtoDAsync_v2(Pointer to, const void* from, size_t size, cuda::Stream stream) {
  return queue_copy(stream, to, from, size, [=](Range& range) { range.write(to, from, size); });
}

Code cuMemcpyDtoHAsync_v2(void* to, Pointer from, size_t size, cuda::Stream stream) {
  return queue_copy(stream, from, to, size,
                    [=](Range& range) { std::memcpy(to, range.bytes_at(from), size); });
}

Code cuStreamCreate(cuda::Stream* stream, unsigned flags) {
  static uintptr_t last = 16;
  require(flags == cuda::stream_non_blocking, "no stream waits for the application's default one");
  return in_context([&] { gpu.streams[*stream = reinterpret_cast<cuda::Stream>(++last)]; });
}

Code cuStreamDestroy_v2(cuda::Stream stream) {
  return in_context([&] {
    require(gpu.streams.at(stream).empty(), "a stream's work is waited for");
    gpu.streams.erase(stream);
  });
}

Code cuStreamSynchronize(cuda::Stream stream) {
  return in_context([&] { finish(gpu.streams.at(stream)); });
}

Code cuModuleLoadData(cuda::Module* module, const void* image) {
  if (std::getenv("STAND_IN_IS_FULL") != nullptr) return out_of_memory;
  const std::string_view text(static_cast<const char*>(image));
  const bool known = std::memcmp(image, &fatbin_magic, sizeof fatbin_magic) == 0 ||
                     text.contains(std::string(".entry ") + checksum_kernel_name + "(");
  *module = the_module;
  return in_context([&] { return known ? success : invalid_image; });
}

Code cuModuleGetFunction(cuda::Function* function, cuda::Module module, const char* name) {
  *function = the_kernel;
  const bool known = module == the_module && std::strcmp(name, checksum_kernel_name) == 0;
  return in_context([&] { return known ? success : not_found; });
}

Code cuLaunchKernel(cuda::Function function, unsigned groups, unsigned groups_y, unsigned groups_z,
                    unsigned threads, unsigned threads_y, unsigned threads_z, unsigned /*shared*/,
                    cuda::Stream stream, void** parameters, void** /*extra*/) {
  const bool flat = groups_y * groups_z * threads_y * threads_z == 1;
  if (function != the_kernel || !flat || groups == 0 || threads > 1024) return invalid_value;
  const ChecksumJob job = *static_cast<ChecksumJob*>(parameters[0]);
  return in_context(
      [&] { gpu.streams.at(stream).emplace_back([=] { run_kernel(job, groups * threads); }); });
}

Code cuFlushGPUDirectRDMAWrites(unsigned /*target*/, unsigned /*scope*/) {
  return in_context([] {
    for (Range& range : gpu.ranges) range.flush_window();
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace weft::gpu::stand_in
