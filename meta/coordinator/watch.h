#pragma once

#include <map>

#include "common/config/settings.h"
#include "common/proto/cluster.pb.h"
#include "common/runtime/clock.h"
#include "meta/coordinator/conditions.h"

namespace weft {

// Judges targets and metadata servers by their announcements. Time is counted in ticks, so that a
// pause of the coordinator is not held against them. A wrong verdict costs time, and never data.
class Watch {
 public:
  static constexpr Duration tick_interval = 250ms;

  // Those that the map has as down stay so until they are heard.
  Watch(const pb::ClusterMap& map, const Settings& settings);

  void hear(const pb::ServiceReport& report);
  void tick();

  [[nodiscard]] Conditions conditions() const;

 private:
  struct Holder {
    Duration unwell_for{};  // Silent, or faulty.
    Duration down_for{};
    Duration unproven_for{};  // Until it has been back long enough for others to be back too.
  };
  using Holders = std::map<uint32_t, Holder>;

  void hear(Holder& holder, bool faulty);
  [[nodiscard]] bool is_down(const Holder& holder) const {
    return holder.unwell_for > failure_timeout_;
  }
  [[nodiscard]] std::map<uint32_t, Condition> judge(const Holders& holders) const;

  Duration failure_timeout_;
  Duration rebuild_after_;
  Duration age_{};
  Holders targets_;
  Holders metas_;
  std::set<uint32_t> full_targets_;
};

}  // namespace weft
