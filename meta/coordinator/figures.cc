#include "meta/coordinator/figures.h"

#include <set>

#include "common/cluster/copies.h"
#include "common/cluster/ids.h"

namespace weft {
namespace {

enum class State : uint8_t { in_sync, healing, moving, degraded, unavailable, lost };

constexpr std::array state_names{"in_sync", "healing", "moving", "degraded", "unavailable", "lost"};

using Census = std::array<uint64_t, state_names.size()>;

State state_of(const pb::Copies& copies, const std::set<uint32_t>& down) {
  const auto live =
      std::ranges::count_if(copies.members(), [&down](uint32_t id) { return !down.contains(id); });
  if (live == 0) return State::unavailable;
  if (std::cmp_less(live, copies.wanted())) return State::degraded;
  if (is_moving(copies)) return State::moving;
  return is_in_sync(copies) ? State::in_sync : State::healing;
}

void write_census(const metrics::Family& family, const Census& census, metrics::Sheet& sheet) {
  for (size_t state = 0; state < census.size(); ++state) {
    sheet.add(family, census.at(state), {{"state", state_names.at(state)}});
  }
}

void write_groups(const pb::ClusterMap& map, metrics::Sheet& sheet) {
  std::set<uint32_t> down;
  for (const pb::ClusterMap::Target& target : map.targets()) {
    if (target.down()) down.insert(target.id());
    if (target.duty() == pb::ClusterMap::RETIRED) continue;
    const metrics::Labels which{{"target", std::to_string(target.id())},
                                {"server", name_of(NodeId{target.node()})}};
    sheet.add(metrics::cluster_target_up, !target.down(), which);
    sheet.add(metrics::cluster_target_draining, target.duty() == pb::ClusterMap::DRAINING, which);
  }
  Census census{};
  for (const pb::ClusterMap::Group& group : map.groups()) {
    ++census.at(raw(group.lost() ? State::lost : state_of(group.copies(), down)));
  }
  write_census(metrics::cluster_groups, census, sheet);
}

void write_shards(const pb::ClusterMap& map, metrics::Sheet& sheet) {
  std::set<uint32_t> down;
  for (const pb::ClusterMap::Server& server : map.servers()) {
    const NodeId node{server.node()};
    if (role_of(node) != Role::meta) continue;
    if (server.down()) down.insert(number_of(node));
    if (server.duty() == pb::ClusterMap::RETIRED) continue;
    const metrics::Labels which{{"server", name_of(node)}};
    sheet.add(metrics::cluster_meta_up, !server.down(), which);
    sheet.add(metrics::cluster_meta_draining, server.duty() == pb::ClusterMap::DRAINING, which);
  }
  Census census{};
  for (const pb::ClusterMap::Shard& shard : map.shards()) {
    ++census.at(raw(state_of(shard.copies(), down)));
  }
  write_census(metrics::cluster_shards, census, sheet);
}

}  // namespace

void write_cluster_figures(const pb::ClusterMap& map, const pb::Usage& usage,
                           metrics::Sheet& sheet) {
  sheet.add(metrics::map_version, map.version());
  sheet.add(metrics::cluster_used, usage.used_bytes());
  sheet.add(metrics::cluster_free, usage.free_bytes());
  write_groups(map, sheet);
  write_shards(map, sheet);
}

}  // namespace weft
