#include "gpu.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace weft::gpu::stand_in {
namespace {

std::pair<cuda::Pointer, size_t> last_freed;
cuda::Id last_id = 0;

char* map_pages(size_t size, int protection) {
  void* start = ::mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(start != MAP_FAILED, "the host has memory for the stand-in");
  return static_cast<char*>(start);
}

// A plain allocation is aligned to 512 bytes only.
cuda::Pointer take_addresses(Range::Kind kind, size_t size) {
  const size_t skew = kind == Range::Kind::plain ? 512 : 0;
  if (skew != 0 && last_freed.second == size) return std::exchange(last_freed, {}).first;
  return reinterpret_cast<cuda::Pointer>(map_pages(size + skew, PROT_NONE)) + skew;
}

}  // namespace

void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "stand-in CUDA driver: broken rule: %s\n", rule);
  std::abort();
}

Range::Range(Kind what, size_t length)
    : kind(what), size(length), start(take_addresses(what, length)), id(++last_id), bytes_(length) {
  if (kind != Kind::reserved) mapped[start] = size;
}

Range::~Range() {
  if (kind == Kind::plain) last_freed = {start, size};
  if (window_ != nullptr) ::munmap(window_, size + 4096);
}

const char* Range::bytes_at(cuda::Pointer pointer) const { return &bytes_[pointer - start]; }

void Range::write(cuda::Pointer pointer, const void* bytes, size_t length) {
  std::memcpy(&bytes_[pointer - start], bytes, length);
  if (window_ != nullptr) std::memcpy(window_at(pointer), bytes, length);
}

// A registration needs both addresses at the same place in their pages.
char* Range::window_at(cuda::Pointer pointer) {
  const size_t skew = start % 4096;
  if (window_ == nullptr) {
    window_ = map_pages(size + 4096, PROT_READ | PROT_WRITE);
    std::ranges::copy(bytes_, window_ + skew);
  }
  return window_ + skew + (pointer - start);
}

void Range::flush_window() {
  if (window_ != nullptr) std::memcpy(bytes_.data(), window_at(start), size);
}

Range* Gpu::find_reserved(cuda::Pointer pointer) {
  const auto found = std::ranges::find_if(
      ranges, [pointer](const Range& range) { return pointer - range.start < range.size; });
  return found == ranges.end() ? nullptr : &*found;
}

Range* Gpu::find(cuda::Pointer pointer, size_t length) {
  Range* range = find_reserved(pointer);
  if (range == nullptr) return nullptr;
  cuda::Pointer reached = pointer;
  for (const auto& [start, size] : range->mapped) {
    if (reached - start < size) reached = start + size;
  }
  return reached - pointer >= length ? range : nullptr;
}

bool Gpu::is_pinned(const void* bytes, size_t length) const {
  const auto* first = static_cast<const char*>(bytes);
  return std::ranges::any_of(pinned, [&](const auto& span) {
    return span.first <= first && first + length <= span.first + span.second;
  });
}

Gpu& the_gpu() {
  static Gpu& gpu = *new Gpu;
  return gpu;
}

}  // namespace weft::gpu::stand_in
