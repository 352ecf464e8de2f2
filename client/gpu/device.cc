#include "client/gpu/device.h"

#include <algorithm>

#include "client/gpu/checksum_kernel.h"
#include "common/layout/checksum.h"

namespace weft::gpu {
namespace {

// While some buffers fill from the network, others drain to the GPU. This covers 2 ms at 200 Gb/s.
constexpr size_t staging_budget = 64 * mib;

constexpr size_t max_sums = blocks_touched(1, chunk_size);

// One warp, so that a chunk's blocks spread over several multiprocessors.
constexpr unsigned threads_per_group = 32;

}  // namespace

Device::Device(const Allocation& allocation, GpuTraits traits, BlockingPool& pool,
               Transport& transport)
    : context_(allocation.context),
      context_id_(allocation.context_id),
      traits_(std::move(traits)),
      pool_(pool),
      buffers_(transport, Access::remote, staging_budget) {}

Device::~Device() {
  // A reset of the GPU, or CUDA's own end at exit, has taken all of this already.
  cuda::Id id = 0;
  if (driver()->context_id(context_, &id) != cuda::Code::success || id != context_id_) return;
  const ContextScope scope(context_);
  for (const auto& [buffer, pinned] : pinned_) {
    if (pinned) driver()->unpin(buffer);
  }
  for (const Lane& lane : lanes_) {
    if (lane.stream != nullptr) driver()->destroy_stream(lane.stream);
    if (lane.sums != nullptr) driver()->free_pinned(lane.sums);
  }
}

Task<Result<BufferRef>> Device::take_buffer() {
  WEFT_CO_ASSIGN(BufferRef buffer, co_await buffers_.acquire());
  if (bool& pinned = pinned_[buffer->data()]; !pinned) {
    WEFT_CO_TRY(co_await run([buffer, &pinned](const Lane& /*lane*/) {
      const cuda::Code code = driver()->pin(buffer->data(), Buffer::capacity, 0);
      pinned = code == cuda::Code::success;
      return check(code, "pin a staging buffer");
    }));
  }
  co_return buffer;
}

Task<Status> Device::copy_to_device(char* to, std::string_view from,
                                    std::shared_ptr<const void> owner) {
  return run([to, from, owner = std::move(owner)](const Lane& lane) {
    return check(driver()->copy_to_device(as_pointer(to), from.data(), from.size(), lane.stream),
                 "copy to the GPU");
  });
}

Task<Status> Device::copy_to_host(std::span<char> to, const char* from,
                                  std::shared_ptr<const void> owner) {
  return run([to, from, owner = std::move(owner)](const Lane& lane) {
    return check(driver()->copy_to_host(to.data(), as_pointer(from), to.size(), lane.stream),
                 "copy from the GPU");
  });
}

Task<Status> Device::checksum(cuda::Function kernel, uint64_t offset, std::span<const char> bytes,
                              bool pushed, std::span<uint64_t> sums) {
  WEFT_ASSERT(sums.size() == blocks_touched(offset, bytes.size()) && sums.size() <= max_sums);
  const bool flush = pushed && traits_.needs_flush;
  const auto groups = static_cast<unsigned>(((sums.size() - 1) / threads_per_group) + 1);
  const auto launch = [=](const Lane& lane) -> Status {
    if (flush) {
      WEFT_TRY(
          check(driver()->flush_rdma_writes(cuda::flush_current_context, cuda::visible_to_owner),
                "flush the network's writes"));
    }
    ChecksumJob job{.bytes = reinterpret_cast<const uint8_t*>(bytes.data()),
                    .sums = lane.sums,
                    .size = static_cast<uint32_t>(bytes.size()),
                    .block_size = block_size,
                    .skipped = static_cast<uint32_t>(offset % block_size)};
    void* parameter = &job;
    return check(driver()->launch(kernel, groups, 1, 1, threads_per_group, 1, 1, 0, lane.stream,
                                  &parameter, nullptr),
                 "launch the checksum kernel");
  };
  return run(launch, sums);
}

Task<Status> Device::run(Work work, std::span<uint64_t> sums) {
  const Semaphore::Permit permit = co_await free_lanes_.acquire();
  Lane& lane = *std::ranges::find(lanes_, false, &Lane::taken);
  lane.taken = true;
  Status status =
      co_await pool_.run([this, &lane, work = std::move(work)] { return run_on(lane, work); });
  if (status) std::copy_n(lane.sums, sums.size(), sums.begin());
  lane.taken = false;
  co_return status;
}

Status Device::run_on(Lane& lane, const Work& work) const {
  const ContextScope scope(context_);
  // Or waiting here would spoil a graph that the application is capturing.
  unsigned mode = cuda::capture_mode_relaxed;
  driver()->exchange_capture_mode(&mode);

  if (lane.stream == nullptr) {
    WEFT_TRY(
        check(driver()->create_stream(&lane.stream, cuda::stream_non_blocking), "create a stream"));
  }
  if (lane.sums == nullptr) {
    void* sums = nullptr;
    WEFT_TRY(check(
        driver()->allocate_pinned(&sums, max_sums * sizeof(uint64_t), cuda::host_device_mapped),
        "allocate pinned memory"));
    lane.sums = static_cast<uint64_t*>(sums);
  }
  WEFT_TRY(work(lane));
  return check(driver()->synchronize_stream(lane.stream), "finish a copy or a checksum");
}

}  // namespace weft::gpu
