#include "tools/doctor/observe/gpu_meter.h"

#include <dlfcn.h>

#include <array>

#include "tools/doctor/observe/nvml.h"

namespace weft::doctor {
namespace {

using nvml::ProcessInfo;
using nvml::success;
using nvml::Utilization;

constexpr unsigned max_gpus = 64;
constexpr unsigned max_processes = 256;

}  // namespace

struct GpuMeter::Calls {
  int (*init)() = nullptr;
  int (*shutdown)() = nullptr;
  int (*count)(unsigned*) = nullptr;
  int (*device_at)(unsigned, void**) = nullptr;
  int (*utilization)(void*, Utilization*) = nullptr;
  int (*processes)(void*, unsigned*, ProcessInfo*) = nullptr;  // Older drivers lack it.
};

std::unique_ptr<GpuMeter> GpuMeter::open() {
  void* library = ::dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return nullptr;
  const auto load = [library]<class Function>(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(::dlsym(library, symbol));
    return function != nullptr;
  };
  auto calls = std::make_unique<Calls>();
  load(calls->processes, "nvmlDeviceGetComputeRunningProcesses_v3");
  if (!load(calls->init, "nvmlInit_v2") || !load(calls->shutdown, "nvmlShutdown") ||
      !load(calls->count, "nvmlDeviceGetCount_v2") ||
      !load(calls->device_at, "nvmlDeviceGetHandleByIndex_v2") ||
      !load(calls->utilization, "nvmlDeviceGetUtilizationRates") || calls->init() != success) {
    return nullptr;
  }
  return std::unique_ptr<GpuMeter>(new GpuMeter(std::move(calls)));
}

GpuMeter::GpuMeter(std::unique_ptr<Calls> calls) : calls_(std::move(calls)) {
  unsigned count = 0;
  if (calls_->count(&count) != success) return;
  for (unsigned index = 0; index < std::min(count, max_gpus); ++index) {
    Gpu gpu{.index = index};
    if (calls_->device_at(index, &gpu.handle) == success) gpus_.push_back(gpu);
  }
}

GpuMeter::~GpuMeter() { calls_->shutdown(); }

void GpuMeter::sample() {
  for (Gpu& gpu : gpus_) {
    Utilization now;
    if (calls_->utilization(gpu.handle, &now) != success) continue;
    gpu.percent_sum += std::min(now.gpu_percent, 100U);
    ++gpu.samples;
  }
}

void GpuMeter::find(std::span<const pid_t> processes) {
  if (calls_->processes == nullptr) return;
  for (Gpu& gpu : gpus_) {
    std::array<ProcessInfo, max_processes> running;
    unsigned count = max_processes;
    if (gpu.is_the_jobs || calls_->processes(gpu.handle, &count, running.data()) != success)
      continue;
    for (const ProcessInfo& process : std::span(running).first(std::min(count, max_processes))) {
      gpu.is_the_jobs |= std::ranges::count(processes, static_cast<pid_t>(process.pid)) > 0;
    }
  }
}

std::vector<GpuUse> GpuMeter::uses() const {
  const bool is_known = std::ranges::any_of(gpus_, &Gpu::is_the_jobs);
  std::vector<GpuUse> uses;
  for (const Gpu& gpu : gpus_) {
    if (gpu.samples == 0 || (is_known && !gpu.is_the_jobs)) continue;
    uses.push_back({.index = gpu.index,
                    .utilization = static_cast<double>(gpu.percent_sum) /
                                   static_cast<double>(100 * gpu.samples)});
  }
  return uses;
}

}  // namespace weft::doctor
