#pragma once

#include "common/runtime/result.h"
#include "tools/doctor/observe/proc.h"

namespace weft::doctor {

// Which of the node's threads are the job's.
class Members {
 public:
  // That process, and all that descend from it.
  static Result<Members> of_process(pid_t top);
  static Members of_job(JobId job) { return Members(0, job, 0); }

  // Brings what is known up to date, and gives the job's processes.
  std::vector<pid_t> scan();

  enum class Kin : uint8_t {
    member,
    foreign,
    presumed,  // It has gone, and had the job's user and id.
  };
  Kin kin_of(const trace::Record& record);

  // A process's first thread for its others, and for that one its parent's. 0 if the job has none.
  pid_t parent_of(pid_t thread);

 private:
  Members(pid_t top, JobId job, uint32_t uid) : top_(top), job_(job), uid_(uid) {}

  bool has_process(pid_t process, int depth = 0);

  pid_t top_;  // 0 if it goes by the job's id.
  JobId job_;
  uint32_t uid_;
  std::map<pid_t, bool> processes_;               // So that an orphan stays in the job.
  std::map<pid_t, std::optional<bool>> threads_;  // Since the last scan. Empty if it had gone.
};

}  // namespace weft::doctor
