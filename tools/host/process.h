#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "common/runtime/clock.h"
#include "common/runtime/descriptor.h"
#include "common/runtime/result.h"

namespace weft {

// A handle on a process of this machine. Unlike a pid, it never comes to mean another process.
class Process {
 public:
  struct Start {
    std::vector<std::string> command;  // Its first word is looked up on the PATH.
    int output = -1;                   // Becomes descriptors 1 and 2.
    int extra = -1;                    // If set, becomes descriptor `extra_descriptor`.
  };

  static constexpr int extra_descriptor = 3;

  // In a session of its own and in "/", with no other descriptor of ours.
  static Result<Process> start(const Start& how);
  static Result<Process> find(pid_t pid);

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] bool ends_within(Duration patience) const;
  Status signal(int number) const;

  // For a process that we started: waits for its end, and fails with how it ended unless well.
  Status reap() const;

 private:
  Process(pid_t pid, Descriptor handle) : pid_(pid), handle_(std::move(handle)) {}

  pid_t pid_;
  Descriptor handle_;
};

// Asks them all to stop, waits, and kills those that take too long.
Status stop_all(const std::vector<Process>& processes);

// Runs a program to its end. If it fails, what it printed is the cause.
Status run_program(std::vector<std::string> command);

struct Pipe {
  static Result<Pipe> create();

  Descriptor reader;
  Descriptor writer;
};

// What a pipe gives until its writers have closed it, up to a few KiB.
std::string read_to_end(const Descriptor& pipe);

}  // namespace weft
