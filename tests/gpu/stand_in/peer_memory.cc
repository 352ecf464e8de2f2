// What nvidia-peermem and dmabuf do in the kernel: they give a network card the pages behind a
// GPU's address. These take the place of libibverbs' own functions only if the stand-in is
// preloaded.

#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>

#include "gpu.h"

namespace weft::gpu::stand_in {
namespace {

// Null for the host's memory.
void* window_of(cuda::Pointer pointer, size_t length) {
  Gpu& gpu = the_gpu();
  if (gpu.forked) return nullptr;
  const std::scoped_lock lock(gpu.mutex);
  Range* range = gpu.find(pointer, length);
  return range == nullptr || range->kind == Range::Kind::managed ? nullptr
                                                                 : range->window_at(pointer);
}

void* register_pages(void* domain, void* pages, size_t length, uint64_t address, unsigned access) {
  static const auto real = reinterpret_cast<decltype(&register_pages)>(
      ::dlsym(::dlopen("libibverbs.so.1", RTLD_NOW), "ibv_reg_mr_iova2"));
  return real(domain, pages, length, address, access);
}

}  // namespace

extern "C" void* ibv_reg_mr_iova2(void* domain, void* bytes, size_t length, uint64_t address,
                                  unsigned access) {
  void* window = window_of(reinterpret_cast<cuda::Pointer>(bytes), length);
  return register_pages(domain, window != nullptr ? window : bytes, length, address, access);
}

extern "C" void* ibv_reg_mr(void* domain, void* bytes, size_t length, int access) {
  return ibv_reg_mr_iova2(domain, bytes, length, reinterpret_cast<uint64_t>(bytes), access);
}

extern "C" void* ibv_reg_dmabuf_mr(void* domain, uint64_t offset, size_t length, uint64_t address,
                                   int fd, int access) {
  cuda::Pointer start = 0;
  const bool ours = ::pread(fd, &start, sizeof start, 0) == sizeof start;
  void* window = ours ? window_of(start + offset, length) : nullptr;
  if (window != nullptr) return register_pages(domain, window, length, address, access);
  errno = EBADF;
  return nullptr;
}

}  // namespace weft::gpu::stand_in
