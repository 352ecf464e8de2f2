// As much of NVML as "weft doctor" calls. It has three GPUs, and the last gives no utilisation, as
// one in MIG mode does. The process that $STAND_IN_GPU_PID names computes on the second.
#include "tools/doctor/observe/nvml.h"

#include <array>
#include <cstdlib>

namespace {

using weft::doctor::nvml::ProcessInfo;
using weft::doctor::nvml::success;
using weft::doctor::nvml::Utilization;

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

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device) {
  *device = &percents.at(index);
  return success;
}

int nvmlDeviceGetUtilizationRates(void* device, Utilization* utilization) {
  utilization->gpu_percent = *static_cast<unsigned*>(device);
  return device == &percents.back() ? not_supported : success;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void* device, unsigned* count, ProcessInfo* running) {
  const char* named = std::getenv("STAND_IN_GPU_PID");
  *count = named != nullptr && device == &percents[1] ? 1 : 0;
  if (*count > 0) running->pid = std::strtoul(named, nullptr, 10);
  return success;
}
}
// NOLINTEND(readability-identifier-naming)
