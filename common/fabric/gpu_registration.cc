#include "common/fabric/gpu_registration.h"

#include <unistd.h>

#include "common/fabric/fabric_endpoint.h"

namespace weft {
namespace {

// FI_MR_DMABUF and struct fi_mr_dmabuf, which our oldest headers lack.
constexpr uint32_t first_version_with_dmabuf = FI_VERSION(1, 20);
constexpr uint64_t place_is_dmabuf = uint64_t{1} << 40;
struct DmabufPlace {
  int fd;
  uint64_t offset;
  size_t length;
  void* base;
};

Result<Descriptor> dmabuf_of(const GpuRange& range) {
  if (const uint32_t version = libfabric()->version(); version < first_version_with_dmabuf) {
    return fail(EOPNOTSUPP, "libfabric is {}.{}; install 1.20 or later", FI_MAJOR(version),
                FI_MINOR(version));
  }
  return range.export_dmabuf();
}

}  // namespace

// Capability bits can lie either way, so each method is simply tried.
Result<GpuRegion> FabricEndpoint::register_gpu_memory(const GpuRange& range) {
  // Any other would accept the address, and crash on it at the first transfer.
  if (!provider_.traits.rdma) {
    return fail(EOPNOTSUPP,
                R"(the provider "{}" moves bytes with the CPU; run the cluster on an RDMA )"
                R"(device, with the provider "verbs")",
                provider());
  }
  const std::span<char> memory = range.memory;
  const auto by_dmabuf = [&]() -> Result<std::unique_ptr<FabricRegion>> {
    WEFT_ASSIGN(const Descriptor dmabuf, dmabuf_of(range));
    const uint64_t offset = reinterpret_cast<uintptr_t>(memory.data()) % ::getpagesize();
    const DmabufPlace place{dmabuf.get(), offset, memory.size(), memory.data() - offset};
    return register_on_gpu(&place, place_is_dmabuf, range);  // The device keeps the dmabuf alive.
  };
  auto first = by_dmabuf();
  if (first) return GpuRegion{*std::move(first), "dmabuf"};

  const iovec place{memory.data(), memory.size()};
  auto second = register_on_gpu(&place, 0, range);
  if (second) return GpuRegion{*std::move(second), "peermem"};
  return fail(EOPNOTSUPP,
              R"(neither dmabuf ({}) nor peermem ({}; try "modprobe nvidia-peermem") works)",
              first.error().message(), second.error().message());
}

// Only a libfabric that was built with CUDA takes FI_HMEM_CUDA. The kernel finds the GPU's pages
// without being told, so verbs also takes them as ordinary memory.
Result<std::unique_ptr<FabricRegion>> FabricEndpoint::register_on_gpu(const void* place,
                                                                      uint64_t flags,
                                                                      const GpuRange& range) {
  constexpr uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE;
  constexpr std::string_view what = "register GPU memory";
  if (provider_.with_hmem) {
    fi_mr_attr on_gpu{.access = access, .iface = FI_HMEM_CUDA};
    on_gpu.device.cuda = range.device;
    auto region = register_place(place, flags, on_gpu, range.memory.data(), what);
    if (region) return region;
  }
  return register_place(place, flags, {.access = access}, range.memory.data(), what);
}

}  // namespace weft
