#pragma once

#include <map>

#include "common/rpc/requester.h"
#include "common/runtime/sync.h"

namespace weft::client {

// Keeps each job's writes in flight to half of the buffers that other jobs' writes have left. A
// checkpoint that the targets hold back thus leaves room for reads, and for other jobs.
class WriteShares : Pinned {
 public:
  explicit WriteShares(size_t buffers) : buffers_(buffers) {}

  [[nodiscard]] bool has_room(JobId job) const {
    const auto own = flying_.find(job);
    return own == flying_.end() || own->second + all_flying_ < buffers_;
  }
  Waiter landing() { return landed_.wait(); }

  void take_off(JobId job) {
    ++flying_[job];
    ++all_flying_;
  }
  void land(JobId job) {
    if (--flying_.at(job) == 0) flying_.erase(job);
    --all_flying_;
    landed_.wake_all();
  }

 private:
  size_t buffers_;
  std::map<JobId, size_t> flying_;
  size_t all_flying_ = 0;
  WaitQueue landed_;
};

}  // namespace weft::client
