#include "client/gpu/gpu_memory.h"

#include "client/gpu/attachments.h"
#include "client/gpu/kernel_module.h"
#include "client/gpu/registrations.h"

namespace weft::gpu {
namespace {

// What an engine keeps for all of its GPU buffers.
class Shared : Pinned {
 public:
  static Result<Shared*> of(api::Site& site) {
    if (!site.device_state) {
      WEFT_ASSIGN(auto pool, BlockingPool::create(site.loop, Device::lane_count));
      site.device_state = std::make_shared<Shared>(site.transport, std::move(pool));
    }
    return static_cast<Shared*>(site.device_state.get());
  }

  Shared(Transport& transport, std::unique_ptr<BlockingPool> pool)
      : transport_(transport), registrations_(transport), pool_(std::move(pool)) {}

  Registrations& registrations() { return registrations_; }

  Result<Device*> device_of(const Allocation& allocation) {
    if (!devices_.contains(allocation.context_id)) {
      WEFT_ASSIGN(GpuTraits traits, traits_of(allocation.ordinal));
      devices_.try_emplace(allocation.context_id, allocation, std::move(traits), *pool_,
                           transport_);
    }
    return &devices_.at(allocation.context_id);
  }

 private:
  Transport& transport_;
  Registrations registrations_;
  std::map<cuda::Id, Device> devices_;
  std::unique_ptr<BlockingPool> pool_;  // Dies first.
};

class GpuMemory final : public api::Memory {
 public:
  GpuMemory(char* start, const Allocation& allocation, MemoryOptions options)
      : start_(start),
        allocation_(allocation),
        options_(options),
        kernel_(checksum_kernel(allocation)) {}

  Status prepare() override { return options_.synchronized ? Status() : synchronize(allocation_); }

  Result<std::unique_ptr<api::Attachment>> attach(api::Site& site) override {
    WEFT_ASSIGN(Shared* const shared, Shared::of(site));
    WEFT_ASSIGN(Device* const device, shared->device_of(allocation_));
    auto direct = try_direct(*shared, *device);
    if (direct) return direct;
    if (!options_.strict) return attach_staged(*device, start_);
    return fail(EOPNOTSUPP, "strict mode has no direct path to the GPU: {}",
                direct.error().message());
  }

  [[nodiscard]] bool takes_copies() const override { return !options_.strict; }
  [[nodiscard]] bool survives_fork() const override { return false; }

 private:
  Result<std::unique_ptr<api::Attachment>> try_direct(Shared& shared, Device& device) const {
    WEFT_TRY(kernel_);
    WEFT_ASSIGN(auto region, shared.registrations().take(allocation_, device.traits()));
    return attach_direct(device, start_, std::move(region), *kernel_, options_.strict);
  }

  char* start_;
  Allocation allocation_;
  MemoryOptions options_;
  Result<cuda::Function> kernel_;
};

}  // namespace

Result<std::unique_ptr<api::Memory>> adopt_memory(std::span<char> memory, MemoryOptions options) {
  WEFT_ASSIGN(const std::optional<Allocation> allocation, find_allocation(memory));
  if (!allocation) return nullptr;
  return std::make_unique<GpuMemory>(memory.data(), *allocation, options);
}

std::string why_unrecognised() {
  if (!driver_is_loaded()) return "";
  if (!driver()) return "; if it is a GPU's: " + driver().error().message();
  if (int count = 0; driver()->device_count(&count) != cuda::Code::not_initialized) return "";
  return "; if it is a GPU's: CUDA has not started in this process, and does not survive fork()";
}

}  // namespace weft::gpu
