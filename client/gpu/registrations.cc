#include "client/gpu/registrations.h"

#include <unistd.h>

namespace weft::gpu {
namespace {

// Long enough for a loader's next tensor. Not longer, since a registration keeps freed memory
// taken.
constexpr Duration idle_life = 250ms;

Result<Descriptor> export_dmabuf(std::span<char> memory, const GpuTraits& traits) {
  if (!traits.dmabuf) {
    return fail(EOPNOTSUPP, "the GPU's driver does not offer it; use NVIDIA's open kernel modules");
  }
  const cuda::Pointer start = round_down(as_pointer(memory.data()), ::getpagesize());
  const cuda::Pointer end = round_up(as_pointer(memory.data()) + memory.size(), ::getpagesize());
  int fd = -1;
  WEFT_TRY(check(driver()->export_range(&fd, start, end - start, cuda::handle_type_dmabuf, 0),
                 "export the memory"));
  return Descriptor(fd);
}

}  // namespace

Result<GpuRegion> register_allocation(Transport& transport, const Allocation& allocation,
                                      const GpuTraits& traits) {
  if (allocation.managed) {
    return fail(EOPNOTSUPP, "the pages of managed memory move; allocate it with cudaMalloc");
  }
  const ContextScope scope(allocation.context);
  const GpuRange range{.memory = allocation.extent,
                       .device = allocation.ordinal,
                       .export_dmabuf = [&] { return export_dmabuf(allocation.extent, traits); }};
  WEFT_ASSIGN(GpuRegion registered, register_gpu_memory(transport, range));

  // Or a cudaMemcpy could return before the network card can see its bytes. Reserved ranges do not
  // have this attribute, and rely on the wait for the context that comes before each request.
  const unsigned on = 1;
  const cuda::Code code = driver()->set_pointer_attribute(&on, cuda::PointerAttribute::sync_memops,
                                                          as_pointer(allocation.extent.data()));
  if (code != cuda::Code::not_supported) WEFT_TRY(check(code, "make copies synchronous"));
  return registered;
}

Result<std::shared_ptr<const Region>> Registrations::take(const Allocation& allocation,
                                                          const GpuTraits& traits) {
  if (!allocation.buffer_id || !by_buffer_.contains(*allocation.buffer_id)) {
    WEFT_ASSIGN(GpuRegion registered, register_allocation(transport_, allocation, traits));
    if (!allocation.buffer_id) return std::shared_ptr<const Region>(std::move(registered.region));
    by_buffer_[*allocation.buffer_id].region = std::move(registered.region);
  }
  Entry& entry = by_buffer_.at(*allocation.buffer_id);
  ++entry.users;
  return std::shared_ptr<const Region>(entry.region.get(),
                                       [this, &entry](const Region* /*region*/) {
                                         if (--entry.users == 0) released_.wake_all();
                                       });
}

Task<> Registrations::drop_idle() {
  while (true) {
    co_await released_.wait();
    co_await sleep_for(idle_life);
    std::erase_if(by_buffer_, [](const auto& pair) { return pair.second.users == 0; });
  }
}

}  // namespace weft::gpu
