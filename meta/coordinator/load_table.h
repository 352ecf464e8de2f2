#pragma once

#include <algorithm>
#include <map>

#include "common/proto/cluster.pb.h"
#include "common/runtime/clock.h"

namespace weft {

// How busy and how full the targets and shards are, from their announcements, for placement.
class LoadTable {
 public:
  static constexpr int targets_per_page = 1024;  // With every shard, they fit in a message.

  // Only what the coordinator has admitted, which bounds the table.
  void hear(const pb::ServiceReport& report, Instant moment) {
    for (const pb::TargetReport& reported : report.targets()) {
      Target& target = targets_[reported.id()];
      target.free_bytes = reported.free_bytes();
      target.traffic.read(reported.incarnation(), reported.traffic_bytes(), moment);
    }
    if (!report.leading()) return;
    uint64_t requests = 0;
    for (const auto& [method, count] : report.requests()) requests += count;
    for (const uint32_t id : report.shards()) {
      shards_[id].read(report.incarnation(), requests, moment);
    }
  }

  // Without those that have fallen silent.
  [[nodiscard]] pb::Loads page(uint32_t first_target, Instant moment) const {
    pb::Loads loads;
    for (auto next = targets_.lower_bound(first_target); next != targets_.end(); ++next) {
      const auto& [id, known] = *next;
      if (loads.targets_size() == targets_per_page) {
        loads.set_next_target(id);
        break;
      }
      if (!known.traffic.is_recent(moment)) continue;
      pb::Loads::Target& target = *loads.add_targets();
      target.set_id(id);
      target.set_free_bytes(known.free_bytes);
      target.set_bytes_per_second(known.traffic.rate());
    }
    for (const auto& [id, requests] : shards_) {
      if (!requests.is_recent(moment)) continue;
      pb::Loads::Shard& shard = *loads.add_shards();
      shard.set_id(id);
      shard.set_requests_per_second(requests.rate());
    }
    return loads;
  }

 private:
  // Turns a process's counter into a rate, of which each reading makes up half.
  class Meter {
   public:
    void read(uint64_t incarnation, uint64_t count, Instant moment) {
      if (is_recent(moment) && incarnation == incarnation_ && count >= count_) {
        if (moment - *read_at_ < shortest_span) return;
        rate_ =
            (rate_ + (static_cast<double>(count - count_) / in_seconds(moment - *read_at_))) / 2;
      } else {
        rate_ = 0;
      }
      incarnation_ = incarnation;
      count_ = count;
      read_at_ = moment;
    }

    [[nodiscard]] bool is_recent(Instant moment) const {
      return read_at_ && moment - *read_at_ <= life;
    }
    [[nodiscard]] uint64_t rate() const { return static_cast<uint64_t>(std::min(rate_, 1e15)); }

   private:
    static constexpr Duration shortest_span = 100ms;
    static constexpr Duration life = 5s;

    uint64_t incarnation_ = 0;
    uint64_t count_ = 0;
    std::optional<Instant> read_at_;
    double rate_ = 0;
  };

  struct Target {
    uint64_t free_bytes = 0;
    Meter traffic;
  };

  std::map<uint32_t, Target> targets_;
  std::map<uint32_t, Meter> shards_;
};

}  // namespace weft
