#pragma once

#include <sys/types.h>

#include "client/core/session.h"

// What a client needs to know of the node's processes, from /proc.
namespace weft::client {

Process this_process(std::string mount_point = "");

// Whether the thread has had a fatal signal, and only waits for us in order to die.
bool is_being_killed(pid_t thread);

// Whether the thread uses files as this user, and has no capabilities. No if it cannot be seen.
bool is_plain_user(pid_t thread, uint32_t uid);

// Whether the thread waits in a system call that makes a name and opens nothing, such as mkdir.
// No if we may not look, and nothing while it is still running.
std::optional<bool> is_making_a_name(pid_t thread);

// The Slurm job that /proc/PID/cgroup or /proc/PID/environ names, given its text.
std::optional<JobId> job_in_cgroups(std::string_view text);
std::optional<JobId> job_in_environment(std::string_view text);

// The thread's Slurm job, else its user's. Reading an environment waits for the process's memory
// map, which may be locked until a mount answers, so a mount must call this on another thread.
JobId job_of(pid_t thread, uint32_t uid);
JobId this_job();

}  // namespace weft::client
