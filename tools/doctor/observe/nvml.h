#pragma once

#include <cstdint>

// The types of NVML that Weft uses. The library is loaded at run time, so no build needs its
// header.
namespace weft::doctor::nvml {

inline constexpr int success = 0;

// nvmlUtilization_t
struct Utilization {
  unsigned gpu_percent = 0;
  unsigned memory_percent = 0;
};

// nvmlProcessInfo_t
struct ProcessInfo {
  unsigned pid = 0;
  uint64_t used_bytes = 0;
  unsigned gpu_instance = 0;
  unsigned compute_instance = 0;
};

}  // namespace weft::doctor::nvml
