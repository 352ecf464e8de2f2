#include "client/gpu/kernel_module.h"

#include <map>
#include <mutex>

#include "client/gpu/checksum_kernel.h"

// Defines `name` as the bytes of a file, and the zero at which the driver takes PTX to end.
#define WEFT_EMBED(name, path)                                                        \
  asm(".pushsection .rodata\n.balign 16\n.hidden " #name "\n.globl " #name "\n" #name \
      ":\n.incbin \"" path "\"\n.byte 0\n.popsection");                               \
  extern "C" const char name[]  // NOLINT(bugprone-macro-parentheses)

#ifdef WEFT_KERNEL_FATBIN
WEFT_EMBED(weft_kernel_fatbin, WEFT_KERNEL_FATBIN);
#endif
#ifdef WEFT_KERNEL_PTX
WEFT_EMBED(weft_kernel_ptx, WEFT_KERNEL_PTX);
#endif

namespace weft::gpu {
namespace {

// A driver that is older than the toolkit refuses the fatbin, but can compile Clang's PTX.
Result<cuda::Module> load_module() {
  const std::vector<const char*> images{
#ifdef WEFT_KERNEL_FATBIN
      weft_kernel_fatbin,
#endif
#ifdef WEFT_KERNEL_PTX
      weft_kernel_ptx,
#endif
  };
  Status loaded = fail(EOPNOTSUPP,
                       "Weft was built without its checksum kernel; build it where nvcc is, or "
                       "with a Clang that has the NVPTX target");
  for (const char* image : images) {
    cuda::Module module = nullptr;
    loaded = check(driver()->load_module(&module, image), "load the checksum kernel");
    if (loaded) return module;
    if (loaded.failed_with(ENOMEM)) break;
  }
  return fail(loaded.error());
}

Status check_capability(int ordinal) {
  WEFT_ASSIGN(const GpuTraits traits, traits_of(ordinal));
  if (traits.capability_major >= 8) return {};
  return fail(EOPNOTSUPP, "the checksum kernel needs compute capability 8.0, and the GPU has {}.{}",
              traits.capability_major, traits.capability_minor);
}

}  // namespace

// No failure is remembered, since a GPU that is full now may have room later.
Result<cuda::Function> checksum_kernel(const Allocation& allocation) {
  static std::mutex mutex;
  static auto& by_context = *new std::map<cuda::Id, cuda::Module>;
  const std::scoped_lock lock(mutex);
  const ContextScope scope(allocation.context);
  cuda::Module& module = by_context[allocation.context_id];
  if (module == nullptr) {
    WEFT_TRY(check_capability(allocation.ordinal));
    WEFT_ASSIGN(module, load_module());
  }
  cuda::Function kernel = nullptr;
  WEFT_TRY(check(driver()->find_function(&kernel, module, checksum_kernel_name),
                 "find the checksum kernel"));
  return kernel;
}

}  // namespace weft::gpu
