#pragma once

#include <csignal>

#include "tools/host/process.h"

namespace weft::doctor {

// The signals that end a watch, or are passed on to a job. From now on they come only through
// this. Make it before any thread starts.
class Signals {
 public:
  struct Caught {
    int number = 0;
    bool from_terminal = false;  // Which gives it to the job as well.
  };

  static Result<Signals> hold();

  // Returns early at a signal, when a child ends, or when the descriptor `also` can be read.
  [[nodiscard]] std::optional<Caught> wait(Duration most, int also = -1) const;

 private:
  explicit Signals(Descriptor queue) : queue_(std::move(queue)) {}

  Descriptor queue_;
};

// A job that runs as if the shell had started it: same terminal, descriptors and environment.
class JobProcess {
 public:
  // The process exists from now on, and runs the command only at start(). Call it before anything
  // changes what a child would inherit, as loading the fabric does.
  static Result<JobProcess> prepare(std::vector<std::string> command, bool output_to_stderr);

  Status start();

  [[nodiscard]] pid_t pid() const { return pid_; }

  // As waitpid gives it, once the job has ended.
  [[nodiscard]] std::optional<int> ending() const;

 private:
  JobProcess(std::string program, pid_t pid, Descriptor line)
      : program_(std::move(program)), pid_(pid), line_(std::move(line)) {}

  std::string program_;
  pid_t pid_;
  Descriptor line_;  // Takes the word to start, and brings back an errno if that fails.
};

// What a shell's $? would be.
int exit_status_of(int ending);

// Ends this process as the job ended.
[[noreturn]] void end_like(int ending);

}  // namespace weft::doctor
