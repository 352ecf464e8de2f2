#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "client/gpu/cuda_abi.h"

// A GPU for tests, which is as unforgiving as CUDA's rules allow:
//   - The CPU faults on its memory, whose bytes are kept at another address.
//   - A stream does its work only when it is waited for.
//   - What a network card writes stays unseen until it is flushed.
// It shows nothing about a real GPU's speed or ordering.
namespace weft::gpu::stand_in {

// Ends the process, for a mistake that a real driver might let pass.
void require(bool condition, const char* rule);

// A range of the GPU's addresses.
class Range {
 public:
  enum class Kind : uint8_t { plain, managed, reserved };

  // Like CUDA, it reuses the address of the last range that was freed, if that fits.
  Range(Kind what, size_t length);
  ~Range();

  [[nodiscard]] const char* bytes_at(cuda::Pointer pointer) const;
  void write(cuda::Pointer pointer, const void* bytes, size_t length);

  // Where a network card reaches that address.
  char* window_at(cuda::Pointer pointer);
  void flush_window();

  const Kind kind;
  const size_t size;
  const cuda::Pointer start;
  const cuda::Id id;
  std::map<cuda::Pointer, size_t> mapped;
  bool sync_memops = false;

 private:
  std::vector<char> bytes_;
  char* window_ = nullptr;
};

using Stream = std::vector<std::function<void()>>;

struct Gpu {
  // Null unless all of those bytes are mapped.
  Range* find(cuda::Pointer pointer, size_t length = 1);
  Range* find_reserved(cuda::Pointer pointer);
  [[nodiscard]] bool is_pinned(const void* bytes, size_t length) const;

  std::mutex mutex;  // Guards the rest.
  bool started = false;
  bool forked = false;
  int references = 0;  // To its one context.
  std::list<Range> ranges;
  std::map<const char*, size_t> pinned;
  std::map<cuda::Stream, Stream> streams{{nullptr, {}}};
};

Gpu& the_gpu();

}  // namespace weft::gpu::stand_in
