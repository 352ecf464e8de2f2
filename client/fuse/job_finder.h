#pragma once

#include <sys/types.h>

#include <map>
#include <memory>

#include "common/rpc/requester.h"
#include "common/runtime/blocking_pool.h"
#include "common/runtime/sync.h"

namespace weft::fuse {

// Finds the jobs of the threads that use a mount, and remembers them for a while. A look at /proc
// can be stuck behind the very request that wants it, so it is made on the pool and waited for
// only briefly.
class JobFinder : Pinned {
 public:
  struct Thread {
    pid_t id = 0;  // 0 if it is outside our pid namespace.
    uint32_t uid = 0;

    auto operator<=>(const Thread&) const = default;
  };

  explicit JobFinder(BlockingPool& pool) : pool_(pool) {}

  // Gives nothing while the answer is late, and then does not wait again.
  Task<std::optional<JobId>> job_of(Thread thread);

 private:
  struct Search {
    Instant began = now();
    std::optional<JobId> job;
    WaitQueue waiters;
  };

  Task<> run(Thread thread, std::shared_ptr<Search> search);

  BlockingPool& pool_;
  std::map<Thread, std::shared_ptr<Search>> searches_;
  size_t running_ = 0;
};

}  // namespace weft::fuse
