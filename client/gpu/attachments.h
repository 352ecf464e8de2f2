#pragma once

#include "client/api/memory.h"
#include "client/gpu/device.h"

// The two paths between the storage servers and GPU memory.
namespace weft::gpu {

// The servers reach pinned buffers on the host, where the checksums are taken too.
std::unique_ptr<api::Attachment> attach_staged(Device& device, char* memory);

// The servers reach the memory itself, and the kernel takes the checksums. If `strict`, it refuses
// the bytes that travel in messages.
std::unique_ptr<api::Attachment> attach_direct(Device& device, char* memory,
                                               std::shared_ptr<const Region> region,
                                               cuda::Function kernel, bool strict);

}  // namespace weft::gpu
