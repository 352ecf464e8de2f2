#pragma once

#include <array>
#include <functional>
#include <map>

#include "client/gpu/allocation.h"
#include "common/fabric/buffer_pool.h"
#include "common/runtime/blocking_pool.h"

namespace weft::gpu {

// One CUDA context, as an engine uses it. A driver call can block behind the application's own, so
// those of a transfer are made on the pool's threads. The pool must die first, which waits for
// them. Only setting up and tearing down (traits, registrations, this destructor) call the driver
// on the engine's thread, which owns the endpoint, and other transfers wait for those.
class Device : Pinned {
 public:
  // So many copies and kernels run side by side, each on a stream of its own.
  static constexpr size_t lane_count = 4;

  Device(const Allocation& allocation, GpuTraits traits, BlockingPool& pool, Transport& transport);
  ~Device();

  [[nodiscard]] const GpuTraits& traits() const { return traits_; }

  // A buffer that both the network and the GPU can reach. Waits while all are taken.
  Task<Result<BufferRef>> take_buffer();

  // These end once the copy has. `owner` keeps the host's bytes alive until then.
  Task<Status> copy_to_device(char* to, std::string_view from, std::shared_ptr<const void> owner);
  Task<Status> copy_to_host(std::span<char> to, const char* from,
                            std::shared_ptr<const void> owner);

  // What checksum_blocks() gives for up to a chunk of GPU memory. `pushed` says that a peer has
  // just written it; from then on every stream sees those bytes.
  Task<Status> checksum(cuda::Function kernel, uint64_t offset, std::span<const char> bytes,
                        bool pushed, std::span<uint64_t> sums);

 private:
  struct Lane {
    cuda::Stream stream = nullptr;
    uint64_t* sums = nullptr;  // Pinned, so that the kernel writes straight to the host.
    bool taken = false;
  };
  using Work = std::function<Status(const Lane&)>;

  // Lets the work queue what it will, waits for the stream, and gives the lane's first sums.
  Task<Status> run(Work work, std::span<uint64_t> sums = {});
  Status run_on(Lane& lane, const Work& work) const;

  cuda::Context context_;
  cuda::Id context_id_;
  GpuTraits traits_;
  BlockingPool& pool_;
  std::array<Lane, lane_count> lanes_;
  Semaphore free_lanes_{lane_count};
  BufferPool buffers_;
  std::map<char*, bool> pinned_;
};

}  // namespace weft::gpu
