#pragma once

#include <sys/types.h>

#include <memory>
#include <span>

#include "tools/doctor/evidence.h"

namespace weft::doctor {

// The utilisation of the node's GPUs, from NVML, which is loaded at run time.
class GpuMeter : Pinned {
 public:
  // Null where there is no NVML, or it does not start.
  static std::unique_ptr<GpuMeter> open();
  ~GpuMeter();

  void sample();

  // Notes the GPUs on which these compute.
  void find(std::span<const pid_t> processes);

  // The means of those GPUs, or of all if none was found.
  [[nodiscard]] std::vector<GpuUse> uses() const;

 private:
  struct Calls;
  struct Gpu {
    unsigned index = 0;
    void* handle = nullptr;
    uint64_t percent_sum = 0;
    uint64_t samples = 0;
    bool is_the_jobs = false;
  };

  explicit GpuMeter(std::unique_ptr<Calls> calls);

  std::unique_ptr<Calls> calls_;
  std::vector<Gpu> gpus_;
};

}  // namespace weft::doctor
