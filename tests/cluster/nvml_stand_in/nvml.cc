// As much of NVML as "weft doctor" calls. It has three GPUs, and the last gives no utilisation, as
// one in MIG mode does. The process that $STAND_IN_GPU_PID names computes on the second.
#include <array>
#include <cstdlib>

namespace {

constexpr int success = 0;
constexpr int not_supported = 3;

std::array<unsigned, 3> percents{90, 40, 0};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVML's.
extern "C" {

int nvmlInit_v2() { return success; }
int nvmlShutdown() { return success; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = percents.size();
  return success;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned** device) {
  *device = &percents.at(index);
  return success;
}

// Each of these two fills a struct whose first member is all that matters here.
int nvmlDeviceGetUtilizationRates(const unsigned* device, unsigned* gpu_percent) {
  *gpu_percent = *device;
  return device == &percents.back() ? not_supported : success;
}

int nvmlDeviceGetComputeRunningProcesses_v3(const unsigned* device, unsigned* count,
                                            unsigned* pid) {
  const char* named = std::getenv("STAND_IN_GPU_PID");
  *count = named != nullptr && device == &percents[1] ? 1 : 0;
  if (*count > 0) *pid = std::strtoul(named, nullptr, 10);
  return success;
}
}
// NOLINTEND(readability-identifier-naming)
