#include "common/fabric/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <deque>

#include "common/runtime/log.h"

namespace weft {
namespace {

constexpr size_t huge_page_size = 2 * mib;
constexpr size_t slab_size = 4 * huge_page_size;
constexpr size_t slot_size = Buffer::headroom + Buffer::capacity;
constexpr size_t buffers_per_slab = slab_size / slot_size;

// A buffer comes back when a transfer ends, and no transfer is given this long.
constexpr Duration longest_wait = 10min;

struct Unmap {
  void operator()(char* mapping) const { ::munmap(mapping, slab_size + huge_page_size); }
};

struct Slab {
  std::unique_ptr<char, Unmap> mapping;
  std::unique_ptr<Region> region;
};

}  // namespace

struct BufferPool::State : std::enable_shared_from_this<State> {
  State(Transport& registrar, Access reach, size_t slab_limit)
      : transport(registrar), access(reach), budget_slabs(slab_limit), max_slabs(slab_limit) {}

  Status add_slab();
  BufferRef take();

  Transport& transport;
  Access access;
  size_t budget_slabs;
  size_t max_slabs;
  std::vector<Slab> slabs;
  std::deque<Buffer> buffers;
  std::vector<const Buffer*> free;  // A stack, so that the next one is still in the CPU's cache.
  WaitQueue returned;
};

Status BufferPool::State::add_slab() {
  size_t space = slab_size + huge_page_size;
  void* start = ::mmap(nullptr, space, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return fail_errno("cannot map transfer buffers");
  Slab slab{.mapping{static_cast<char*>(start)}, .region{}};

  auto* memory = static_cast<char*>(std::align(huge_page_size, slab_size, start, space));
  ::madvise(memory, slab_size, MADV_HUGEPAGE);
  WEFT_ASSIGN(slab.region, transport.register_memory({memory, slab_size}, access));
  for (size_t i = buffers_per_slab; i-- > 0;) {
    free.push_back(&buffers.emplace_back(memory + (i * slot_size) + Buffer::headroom, *slab.region,
                                         std::span(memory, slab_size)));
  }
  slabs.push_back(std::move(slab));
  return {};
}

BufferRef BufferPool::State::take() {
  const Buffer* buffer = free.back();
  free.pop_back();
  return {buffer, [state = shared_from_this()](const Buffer* released) {
            state->free.push_back(released);
            state->returned.wake_one();
          }};
}

BufferPool::BufferPool(Transport& transport, Access access, size_t budget_bytes)
    : state_(std::make_shared<State>(transport, access,
                                     std::max<size_t>(1, budget_bytes / slab_size))) {}

BufferPool::~BufferPool() = default;

Task<Result<BufferRef>> BufferPool::acquire() {
  State& state = *state_;
  while (state.free.empty()) {
    if (state.slabs.size() >= state.max_slabs) {
      if (co_await state.returned.wait_until(now() + longest_wait)) continue;
      co_return fail(EIO, "every transfer buffer is held by a peer that does not answer");
    }
    if (Status added = state.add_slab(); !added) {
      if (state.slabs.empty()) co_return fail(added.error());
      log::warning("going on with {} buffers: {}", state.buffers.size(), added.error().message());
      state.max_slabs = state.slabs.size();
    }
  }
  co_return state.take();
}

BufferRef BufferPool::try_acquire() {
  State& state = *state_;
  if (!state.returned.empty()) return nullptr;
  if (state.free.empty() && (state.slabs.size() == state.max_slabs || !state.add_slab())) {
    return nullptr;
  }
  return state.take();
}

void BufferPool::write_off(size_t buffers) {
  State& state = *state_;
  const size_t extra = (buffers + buffers_per_slab - 1) / buffers_per_slab;
  const size_t wanted = std::min(state.budget_slabs + extra, state.budget_slabs * max_growth);
  if (wanted <= state.max_slabs) return;
  state.max_slabs = wanted;
  state.returned.wake_all();
}

size_t BufferPool::size() const { return state_->max_slabs * buffers_per_slab; }

size_t BufferPool::available() const {
  return size() - state_->buffers.size() + state_->free.size();
}

}  // namespace weft
