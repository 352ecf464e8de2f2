#include "tools/doctor/observe/members.h"

#include <unistd.h>

#include "client/core/processes.h"

namespace weft::doctor {
namespace {

constexpr int max_depth = 256;

}  // namespace

Result<Members> Members::of_process(pid_t top) {
  const std::optional<Lineage> lineage = lineage_of(top);
  if (!lineage) return fail(ESRCH, "there is no process {}", top);
  if (lineage->process != top) {
    return fail(ESRCH, "{} is a thread of process {}", top, lineage->process);
  }
  return Members(top, client::job_of(top, lineage->uid), lineage->uid);
}

std::vector<pid_t> Members::scan() {
  std::vector<pid_t> found;
  std::map<pid_t, bool> living;
  for (const pid_t process : all_processes()) {
    if ((living[process] = has_process(process))) found.push_back(process);
  }
  processes_ = std::move(living);
  threads_.clear();
  return found;
}

Members::Kin Members::kin_of(const trace::Record& record) {
  const auto thread = static_cast<pid_t>(record.thread);
  const auto [known, is_new] = threads_.try_emplace(thread);
  if (is_new) {
    if (const auto lineage = lineage_of(thread)) known->second = has_process(lineage->process);
  }
  if (known->second == true) return Kin::member;
  if (top_ == 0) return record.job == job_ && thread != ::getpid() ? Kin::member : Kin::foreign;

  // A mount counts a thread that it cannot find for its user, and its own fetches for no user.
  const bool is_alike = (record.job == job_ && (record.uid == uid_ || thread == 0)) ||
                        (record.job == user_job(uid_) && thread != 0);
  return !known->second && is_alike ? Kin::presumed : Kin::foreign;
}

pid_t Members::parent_of(pid_t thread) {
  const std::optional<Lineage> lineage = lineage_of(thread);
  if (!lineage) return 0;
  if (lineage->process != thread) return lineage->process;
  return has_process(lineage->parent) ? lineage->parent : 0;
}

bool Members::has_process(pid_t process, int depth) {
  if (process <= 0 || process == ::getpid() || depth == max_depth) return false;
  if (process == top_) return true;
  if (const auto known = processes_.find(process); known != processes_.end()) return known->second;
  const std::optional<Lineage> lineage = lineage_of(process);
  if (!lineage) return false;
  return processes_[process] = top_ == 0 ? client::job_of(process, lineage->uid) == job_
                                         : has_process(lineage->parent, depth + 1);
}

}  // namespace weft::doctor
