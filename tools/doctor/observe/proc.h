#pragma once

#include <sys/types.h>

#include "tools/doctor/thread_wait.h"

// What /proc shows of other processes. One that has gone, or is hidden, gives nothing.
namespace weft::doctor {

struct Lineage {
  pid_t process = 0;
  pid_t parent = 0;  // Of that process.
  uint32_t uid = 0;
};

std::optional<Lineage> lineage_of(pid_t thread);
std::optional<Glimpse> glimpse_of(pid_t thread);
bool sleeps_in_mount(pid_t thread);
bool has_loaded_libweft(pid_t thread);

std::vector<pid_t> all_processes();
std::vector<pid_t> threads_of(pid_t process);

}  // namespace weft::doctor
