#include "client/gpu/driver.h"

#include <dlfcn.h>

#include <array>
#include <atomic>

namespace weft::gpu {
namespace {

constexpr const char* library_name = "libcuda.so.1";

Result<Driver> load() {
  void* library = ::dlopen(library_name, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return fail(ENODEV, "there is no CUDA driver ({}); install NVIDIA's driver", ::dlerror());
  }
  const char* missing = nullptr;
  const auto find = [&]<class Function>(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(::dlsym(library, symbol));
    if (function == nullptr) missing = symbol;
  };
  Driver calls{};
#define WEFT_CUDA_FIND(name, symbol, suffix, ...) find(calls.name, #symbol #suffix);
  WEFT_CUDA_CALLS(WEFT_CUDA_FIND)
#undef WEFT_CUDA_FIND
  if (missing == nullptr) return calls;
  return fail(ELIBBAD, "the CUDA driver has no {}; install one for CUDA 12 or later", missing);
}

Result<cuda::Device> device_at(int ordinal) {
  cuda::Device device = 0;
  WEFT_TRY(check(driver()->device_at(&device, ordinal), fmt::format("find GPU {}", ordinal)));
  return device;
}

}  // namespace

bool driver_is_loaded() {
  // The reference is kept, so that the answer stays true.
  static std::atomic<bool> loaded = false;
  if (!loaded && ::dlopen(library_name, RTLD_NOW | RTLD_NOLOAD) != nullptr) loaded = true;
  return loaded;
}

const Result<Driver>& driver() {
  static const auto& loaded = *new Result<Driver>(load());  // Threads may use it during exit.
  return loaded;
}

Status check(cuda::Code code, std::string_view what) {
  if (code == cuda::Code::success) return {};
  const char* name = nullptr;
  driver()->error_name(code, &name);
  return fail(code == cuda::Code::out_of_memory ? ENOMEM : EIO, "CUDA cannot {}: {}", what,
              name != nullptr ? name : fmt::format("error {}", std::to_underlying(code)));
}

Result<cuda::Context> primary_context(int ordinal) {
  WEFT_ASSIGN(const cuda::Device device, device_at(ordinal));
  unsigned flags = 0;
  int active = 0;
  WEFT_TRY(check(driver()->primary_state(device, &flags, &active), "query a context"));
  cuda::Context context = nullptr;
  WEFT_TRY(check(driver()->retain_primary(&context, device), "open a context"));
  // We keep a reference only if it was we who made it.
  if (active != 0) driver()->release_primary(device);
  return context;
}

Result<GpuTraits> traits_of(int ordinal) {
  using enum cuda::DeviceAttribute;
  WEFT_ASSIGN(const cuda::Device device, device_at(ordinal));
  std::array<char, 256> name{};
  WEFT_TRY(check(driver()->device_name(name.data(), name.size() - 1, device), "name a GPU"));
  const auto value_of = [device](cuda::DeviceAttribute attribute) {
    int value = 0;
    return driver()->device_attribute(&value, attribute, device) == cuda::Code::success ? value : 0;
  };
  const bool ordered =
      std::cmp_greater_equal(value_of(rdma_writes_ordering), cuda::visible_to_owner);
  const bool can_flush = (value_of(rdma_flush_options) & cuda::flush_from_host) != 0;
  return GpuTraits{.name = name.data(),
                   .capability_major = value_of(capability_major),
                   .capability_minor = value_of(capability_minor),
                   .rdma = value_of(rdma_supported) != 0,
                   .dmabuf = value_of(dmabuf_supported) != 0,
                   .needs_flush = can_flush && !ordered};
}

Result<std::vector<GpuTraits>> list_gpus() {
  WEFT_TRY(driver());
  int count = 0;
  if (const cuda::Code code = driver()->init(0); code != cuda::Code::no_device) {
    WEFT_TRY(check(code, "start"));
    WEFT_TRY(check(driver()->device_count(&count), "count the GPUs"));
  }
  if (count == 0) {
    return fail(ENODEV, R"(CUDA finds no GPU; see "nvidia-smi" and CUDA_VISIBLE_DEVICES)");
  }
  std::vector<GpuTraits> gpus;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    WEFT_ASSIGN(gpus.emplace_back(), traits_of(ordinal));
  }
  return gpus;
}

Result<std::string> driver_version() {
  WEFT_TRY(driver());
  int version = 0;
  WEFT_TRY(check(driver()->version(&version), "tell its version"));
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

}  // namespace weft::gpu
