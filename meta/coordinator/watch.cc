#include "meta/coordinator/watch.h"

#include <algorithm>

#include "common/cluster/ids.h"

namespace weft {
namespace {

// Servers announce every second. Of two that stop together, the later is quiet by the time that
// the earlier is down, so neither is dropped for the other.
constexpr Duration quiet_time = 1500ms;

}  // namespace

Watch::Watch(const pb::ClusterMap& map, const Settings& settings)
    : failure_timeout_(settings.failure_timeout), rebuild_after_(settings.rebuild_after) {
  // Servers need a while to find a new coordinator, or to start with it.
  const auto unheard = [this](bool down) {
    return Holder{.unwell_for = down ? failure_timeout_ + tick_interval : -failure_timeout_,
                  .unproven_for = Duration::max()};
  };
  for (const auto& target : map.targets()) targets_[target.id()] = unheard(target.down());
  for (const auto& server : map.servers()) {
    const NodeId node{server.node()};
    if (role_of(node) == Role::meta) metas_[number_of(node)] = unheard(server.down());
  }
}

void Watch::hear(const pb::ServiceReport& report) {
  const NodeId node{report.node()};
  if (role_of(node) == Role::meta) hear(metas_[number_of(node)], !report.fault().empty());
  for (const auto& target : report.targets()) {
    hear(targets_[target.id()], !target.fault().empty());
    full_targets_.erase(target.id());
    if (target.fault().empty() && target.free_bytes() == 0) full_targets_.insert(target.id());
  }
}

void Watch::hear(Holder& holder, bool faulty) {
  if (faulty) {
    holder.unwell_for = std::max(holder.unwell_for, failure_timeout_ + tick_interval);
  } else if (is_down(holder)) {
    holder = {.unproven_for = quiet_time};
  } else {
    holder.unwell_for = 0s;
    if (holder.unproven_for > quiet_time) holder.unproven_for = 0s;
  }
}

void Watch::tick() {
  age_ += tick_interval;
  // With nobody left to rebuild from, the time does not count.
  const bool any_up =
      !std::ranges::all_of(targets_, [this](const auto& item) { return is_down(item.second); });
  for (Holders* holders : {&targets_, &metas_}) {
    for (auto& [id, holder] : *holders) {
      holder.unwell_for += tick_interval;
      holder.unproven_for = std::max<Duration>(holder.unproven_for - tick_interval, 0s);
      if (is_down(holder) && any_up) holder.down_for += tick_interval;
    }
  }
}

std::map<uint32_t, Condition> Watch::judge(const Holders& holders) const {
  std::map<uint32_t, Condition> ailing;
  for (const auto& [id, holder] : holders) {
    if (is_down(holder)) {
      ailing[id] = holder.down_for > rebuild_after_ ? Condition::lost : Condition::down;
    } else if (holder.unwell_for > quiet_time || holder.unproven_for > 0s) {
      ailing[id] = Condition::quiet;
    }
  }
  return ailing;
}

Conditions Watch::conditions() const {
  return {.targets = judge(targets_),
          .metas = judge(metas_),
          .full_targets = full_targets_,
          .stopped_waiting = age_ > rebuild_after_};
}

}  // namespace weft
