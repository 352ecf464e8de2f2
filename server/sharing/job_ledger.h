#pragma once

#include <algorithm>
#include <map>

#include "common/cluster/ids.h"
#include "common/proto/cluster.pb.h"
#include "common/rpc/requester.h"
#include "common/runtime/clock.h"

namespace weft {

// What one reactor's targets have done for each of the jobs that they have served last.
class JobLedger {
 public:
  static constexpr size_t max_jobs = 512;  // They fit in a message.

  struct Use {
    uint64_t read_bytes = 0;
    uint64_t written_bytes = 0;
    uint64_t requests = 0;
    uint64_t waiting = 0;
    Duration waited{};
    Instant seen_at;
  };

  // Good until the next call.
  Use& of(JobId job, Instant time) {
    if (uses_.size() == max_jobs && !uses_.contains(job)) {
      const auto seen_at = [](const auto& item) { return item.second.seen_at; };
      uses_.erase(std::ranges::min_element(uses_, {}, seen_at));
    }
    Use& use = uses_[job];
    use.seen_at = time;
    return use;
  }

  [[nodiscard]] pb::JobUseReply report(Instant time) const {
    pb::JobUseReply reply;
    for (const auto& [id, use] : uses_) {
      pb::JobUseReply::Job& job = *reply.add_jobs();
      job.set_id(raw(id));
      job.set_read_bytes(use.read_bytes);
      job.set_written_bytes(use.written_bytes);
      job.set_requests(use.requests);
      job.set_waited_us(use.waited / 1us);
      job.set_waiting(use.waiting);
      job.set_idle_ms((time - use.seen_at) / 1ms);
    }
    return reply;
  }

 private:
  std::map<JobId, Use> uses_;
};

}  // namespace weft
