#include "tools/host/cores.h"

#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

namespace weft {
namespace {

namespace fs = std::filesystem;

size_t allowed_cores() {
  cpu_set_t set;
  // This fails only where there are more cores than a set holds.
  if (::sched_getaffinity(0, sizeof set, &set) != 0) return std::thread::hardware_concurrency();
  return CPU_COUNT(&set);
}

// Of version 2, and relative to the root.
fs::path own_cgroup() {
  constexpr std::string_view prefix = "0::/";
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(prefix)) return line.substr(prefix.size());
  }
  return {};
}

}  // namespace

size_t usable_cores() {
  size_t cores = allowed_cores();
  for (fs::path group = own_cgroup();; group = group.parent_path()) {
    std::ifstream file("/sys/fs/cgroup" / group / "cpu.max");
    // A group without a quota has "max" for it.
    if (size_t quota = 0, period = 0; file >> quota >> period && period > 0) {
      cores = std::min(cores, quota / period);
    }
    if (!group.has_relative_path()) return std::max<size_t>(cores, 1);
  }
}

}  // namespace weft
