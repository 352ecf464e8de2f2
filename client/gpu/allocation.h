#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "client/gpu/driver.h"

namespace weft::gpu {

inline cuda::Pointer as_pointer(const void* place) { return reinterpret_cast<uintptr_t>(place); }

// What the driver knows of the GPU memory that a caller has named.
struct Allocation {
  cuda::Context context = nullptr;
  cuda::Id context_id = 0;  // Unlike the handle, it is new after the GPU has been reset.
  int ordinal = 0;
  bool managed = false;  // Its pages move between the host and the GPU.

  // What to register: all of a plain allocation, which its id then names for good. The pages of a
  // pool or a reserved range can change under one id, so there it is the caller's range alone.
  std::span<char> extent;
  std::optional<cuda::Id> buffer_id;
};

// Nothing for host memory, pinned or not. It fails if the range leaves its allocation. It neither
// loads nor initialises CUDA.
Result<std::optional<Allocation>> find_allocation(std::span<char> memory);

// Waits for all the work that the process has given to the allocation's context.
Status synchronize(const Allocation& allocation);

// GPU memory for our own programs.
class OwnedMemory : Pinned {
 public:
  // It initialises CUDA.
  static Result<std::unique_ptr<OwnedMemory>> allocate(int ordinal, size_t size);
  ~OwnedMemory();

  [[nodiscard]] std::span<char> span() const { return memory_; }
  [[nodiscard]] cuda::Context context() const { return context_; }

  // Both wait for their copy.
  Status write(size_t offset, std::string_view bytes);
  Status read(size_t offset, std::span<char> into) const;

 private:
  OwnedMemory(cuda::Context context, std::span<char> memory) : context_(context), memory_(memory) {}

  cuda::Context context_;
  std::span<char> memory_;
};

}  // namespace weft::gpu
