#pragma once

#include <functional>

#include "tools/doctor/observe/job_process.h"

namespace weft::doctor {

// The watching process's end of its line to the job's parent.
class WatcherLine {
 public:
  explicit WatcherLine(Descriptor line) : line_(std::move(line)) {}

  // The first of these two holds.
  void let_job_start() const { tell(true); }
  void refuse_job() const { tell(false); }

  // As waitpid gave it. Waits that long for it at most.
  [[nodiscard]] std::optional<int> ending_within(Duration most) const;

 private:
  void tell(bool may_start) const;

  Descriptor line_;
};

using Watcher = std::function<Status(const WatcherLine&)>;

// Runs the job, passes signals on to it, and ends this process as the job ended. The watcher gets a
// process of its own, so that neither its crash nor a mount that hangs it can cost the job
// anything. Returns only if the job did not start, as when the watcher fails before it lets it.
Status run_watched(JobProcess& job, const Watcher& watcher);

// Fails this process if it still runs by then. Nothing less ends a wait for a stopped mount.
void give_up_after(Duration patience);

}  // namespace weft::doctor
