#pragma once

#include "client/gpu/xxh3.h"

// What the host and the GPU agree on about the kernel, and the work of each of its threads.
namespace weft::gpu {

constexpr const char* checksum_kernel_name = "weft_checksum_blocks";

// The kernel's one parameter.
struct ChecksumJob {
  const uint8_t* bytes;
  uint64_t* sums;  // One for each block's share of the bytes.
  uint32_t size;
  uint32_t block_size;
  uint32_t skipped;  // The bytes of the first block that lie before the range.
};

// A thread has a block to itself, so the host runs the very code that the GPU does.
WEFT_DEVICE_CODE inline void checksum_block(const ChecksumJob& job, uint32_t block) {
  const uint32_t start = block == 0 ? 0 : (block * job.block_size) - job.skipped;
  if (start >= job.size) return;
  const uint32_t end = ((block + 1) * job.block_size) - job.skipped;
  job.sums[block] = xxh3::hash(job.bytes + start, (end < job.size ? end : job.size) - start);
}

}  // namespace weft::gpu
