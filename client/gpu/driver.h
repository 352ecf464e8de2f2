#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "client/gpu/cuda_abi.h"
#include "common/runtime/pinned.h"
#include "common/runtime/result.h"

// The CUDA driver, loaded at run time. All of this is thread-safe.
namespace weft::gpu {

struct Driver {
#define WEFT_CUDA_MEMBER(name, symbol, suffix, ...) cuda::Code (*name)(__VA_ARGS__);
  WEFT_CUDA_CALLS(WEFT_CUDA_MEMBER)  // NOLINT(bugprone-macro-parentheses)
#undef WEFT_CUDA_MEMBER
};

// Whether the process has loaded the driver by itself. If not, it can have no GPU memory.
bool driver_is_loaded();

// The first call loads the library, which then stays. That does not initialise CUDA.
const Result<Driver>& driver();

// Fails with "CUDA cannot <what>: <the code's name>".
Status check(cuda::Code code, std::string_view what);

// Makes a context the thread's current one, for as long as it lives. Should that fail, then so do
// the calls within it.
class ContextScope : Pinned {
 public:
  explicit ContextScope(cuda::Context context)
      : pushed_(driver()->push_context(context) == cuda::Code::success) {}
  ~ContextScope() {
    cuda::Context popped = nullptr;
    if (pushed_) driver()->pop_context(&popped);
  }

 private:
  bool pushed_;
};

// The context that the CUDA runtime, and so PyTorch, uses on that GPU.
Result<cuda::Context> primary_context(int ordinal);

struct GpuTraits {
  std::string name;
  int capability_major = 0;
  int capability_minor = 0;
  bool rdma = false;
  bool dmabuf = false;
  bool needs_flush = false;  // Or its kernels may not see what a network card has written.
};

Result<GpuTraits> traits_of(int ordinal);

// Initialises CUDA, so it is for our own programs and never for the library. There is at least one.
Result<std::vector<GpuTraits>> list_gpus();

// Such as "12.4".
Result<std::string> driver_version();

}  // namespace weft::gpu
