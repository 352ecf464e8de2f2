#pragma once

#include <list>
#include <map>

#include "common/layout/geometry.h"
#include "common/runtime/sync.h"
#include "server/store/keys.h"

namespace weft {

// Orders the changes that touch the same block of a file, first come first served. Those that
// share only a chunk run side by side.
class RangeLocks : Pinned {
  struct Claim {
    [[nodiscard]] bool overlaps(const Claim& other) const {
      return start < other.end && other.start < end;
    }

    uint64_t start = 0;
    uint64_t end = 0;
    size_t blockers = 0;  // Earlier claims that overlap it.
    WaitQueue granted;
  };
  using Queues = std::map<DataKey, std::list<Claim>>;

 public:
  // Joins the queue at once, and leaves it when it dies.
  class Lock : weft::Pinned {
   public:
    Lock(RangeLocks& locks, DataKey data, uint64_t offset, uint64_t end)
        : queues_(locks.queues_), queue_(queues_.try_emplace(data).first) {
      std::list<Claim>& claims = queue_->second;
      claim_ = claims.emplace(claims.end());
      claim_->start = round_down(offset, block_size);
      claim_->end = round_up(end, block_size);
      for (auto earlier = claims.begin(); earlier != claim_; ++earlier) {
        if (earlier->overlaps(*claim_)) ++claim_->blockers;
      }
    }

    ~Lock() {
      std::list<Claim>& claims = queue_->second;
      for (auto later = std::next(claim_); later != claims.end(); ++later) {
        if (later->overlaps(*claim_) && --later->blockers == 0) later->granted.wake_all();
      }
      claims.erase(claim_);
      if (claims.empty()) queues_.erase(queue_);
    }

    Task<> granted() {
      if (claim_->blockers > 0) co_await claim_->granted.wait();
    }

   private:
    Queues& queues_;
    Queues::iterator queue_;
    std::list<Claim>::iterator claim_;
  };

 private:
  Queues queues_;
};

}  // namespace weft
