#include "client/gpu/checksum_kernel.h"

extern "C" __attribute__((global)) void weft_checksum_blocks(weft::gpu::ChecksumJob job) {
  weft::gpu::checksum_block(job, (blockIdx.x * blockDim.x) + threadIdx.x);
}
