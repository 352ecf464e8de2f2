#pragma once

#include <algorithm>
#include <map>

#include "common/cluster/ids.h"

namespace weft::meta {

// One figure of each target, or of each shard. One that has not reported counts as average.
template <class Id>
class Gauge {
 public:
  void set(Id id, uint64_t value) {
    uint64_t& reported = reported_[id];
    total_ = total_ - reported + value;
    reported = value;
    mean_ = static_cast<uint64_t>(total_ / reported_.size());
  }

  [[nodiscard]] uint64_t of(Id id) const {
    const auto reported = reported_.find(id);
    const auto charged = charged_.find(id);
    return (reported == reported_.end() ? mean_ : reported->second) +
           (charged == charged_.end() ? 0 : charged->second);
  }

  // A load shows what was placed only seconds later. Without this guess at it, all that is made
  // meanwhile would go to whichever was idlest.
  void charge(Id id) { charged_[id] += std::max<uint64_t>(mean_ / choices_per_mean_load, 1); }

 private:
  static constexpr uint64_t choices_per_mean_load = 8;

  std::map<Id, uint64_t> reported_;
  std::map<Id, uint64_t> charged_;
  __uint128_t total_ = 0;
  uint64_t mean_ = 0;
};

// What a shard last heard from the coordinator.
struct Figures {
  Gauge<TargetId> free_bytes;
  Gauge<TargetId> target_load;  // Bytes a second, read and written for clients.
  Gauge<ShardId> shard_load;    // Requests a second.
};

}  // namespace weft::meta
