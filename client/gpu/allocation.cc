#include "client/gpu/allocation.h"

#include <array>

namespace weft::gpu {
namespace {

// The driver writes less than a word for some of these, so all start at zero.
struct PointerFacts {
  unsigned memory_type = 0;
  unsigned managed = 0;
  int ordinal = 0;
  cuda::Context context = nullptr;
  cuda::Id buffer_id = 0;
  cuda::Pointer start = 0;
  size_t size = 0;
};

cuda::Code ask_about(cuda::Pointer pointer, PointerFacts& facts) {
  using enum cuda::PointerAttribute;
  std::array attributes{memory_type, is_managed,  device_ordinal, context,
                        buffer_id,   range_start, range_size};
  std::array<void*, attributes.size()> values{&facts.memory_type, &facts.managed,   &facts.ordinal,
                                              &facts.context,     &facts.buffer_id, &facts.start,
                                              &facts.size};
  return driver()->pointer_attributes(attributes.size(), attributes.data(), values.data(), pointer);
}

// A reserved range, such as one of PyTorch's expandable segments, is mapped piece by piece.
Status check_mapped(cuda::Pointer start, size_t size) {
  for (cuda::Pointer at = start; at < start + size;) {
    cuda::Pointer piece = 0;
    size_t length = 0;
    if (driver()->mapped_range(&piece, &length, at) != cuda::Code::success ||
        piece + length <= at) {
      return fail(EFAULT, "the GPU buffer has no memory mapped at byte {} of {}", at - start, size);
    }
    at = piece + length;
  }
  return {};
}

char* as_place(cuda::Pointer pointer) { return reinterpret_cast<char*>(pointer); }

}  // namespace

Result<std::optional<Allocation>> find_allocation(std::span<char> memory) {
  if (!driver_is_loaded() || !driver()) return std::nullopt;
  const cuda::Pointer start = as_pointer(memory.data());
  PointerFacts facts;
  // It fails where CUDA has not started, or came through a fork. Host memory must work there.
  if (ask_about(start, facts) != cuda::Code::success) return std::nullopt;
  const bool managed = facts.managed != 0;
  if (facts.memory_type != cuda::memory_type_device && !managed) return std::nullopt;

  if (const size_t left = facts.start + facts.size - start; memory.size() > left) {
    return fail(EFAULT, "the GPU buffer has {} bytes, but its allocation ends after {}",
                memory.size(), left);
  }
  Allocation allocation{
      .context = facts.context, .ordinal = facts.ordinal, .managed = managed, .extent = memory};
  if (facts.context != nullptr) {
    allocation.extent = {as_place(facts.start), facts.size};
    allocation.buffer_id = facts.buffer_id;
  } else {
    // Pools and reserved ranges belong to the GPU, and not to a context.
    WEFT_ASSIGN(allocation.context, primary_context(facts.ordinal));
  }
  const ContextScope scope(allocation.context);
  WEFT_TRY(check(driver()->context_id(allocation.context, &allocation.context_id),
                 "use the buffer's context"));
  if (!managed) WEFT_TRY(check_mapped(start, memory.size()));
  return allocation;
}

Status synchronize(const Allocation& allocation) {
  const ContextScope scope(allocation.context);
  return check(driver()->synchronize_context(), "finish the GPU's earlier work");
}

Result<std::unique_ptr<OwnedMemory>> OwnedMemory::allocate(int ordinal, size_t size) {
  WEFT_TRY(list_gpus());
  WEFT_ASSIGN(const cuda::Context context, primary_context(ordinal));
  const ContextScope scope(context);
  cuda::Pointer start = 0;
  WEFT_TRY(check(driver()->allocate(&start, size), fmt::format("allocate {} bytes", size)));
  return std::unique_ptr<OwnedMemory>(new OwnedMemory(context, {as_place(start), size}));
}

OwnedMemory::~OwnedMemory() {
  const ContextScope scope(context_);
  driver()->free(as_pointer(memory_.data()));
}

Status OwnedMemory::write(size_t offset, std::string_view bytes) {
  const ContextScope scope(context_);
  const cuda::Pointer to = as_pointer(memory_.data() + offset);
  WEFT_TRY(check(driver()->copy_to_device(to, bytes.data(), bytes.size(), nullptr), "copy"));
  return check(driver()->synchronize_stream(nullptr), "copy");
}

Status OwnedMemory::read(size_t offset, std::span<char> into) const {
  const ContextScope scope(context_);
  const cuda::Pointer from = as_pointer(memory_.data() + offset);
  WEFT_TRY(check(driver()->copy_to_host(into.data(), from, into.size(), nullptr), "copy"));
  return check(driver()->synchronize_stream(nullptr), "copy");
}

}  // namespace weft::gpu
