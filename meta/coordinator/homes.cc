#include "meta/coordinator/homes.h"

#include <optional>
#include <set>

#include "common/runtime/fault_points.h"
#include "meta/coordinator/copy_rules.h"
#include "meta/coordinator/sorted_lists.h"

namespace weft {
namespace {

using Group = pb::ClusterMap::Group;
using Server = pb::ClusterMap::Server;
using Target = pb::ClusterMap::Target;

// Never on a server that the group has already, and on a new host if there is one. The nth group of
// each target takes the nth that follows it, so a file's stripes spread their copies evenly too.
std::optional<uint32_t> choose_home(const pb::ClusterMap& map, const Group& group,
                                    const ConditionOf& condition) {
  const auto host_of = [&map](const Target& target) -> const std::string& {
    return find_in(map.servers(), target.node(), &Server::node)->host();
  };
  std::set<uint64_t> servers;
  std::set<std::string> hosts;
  std::vector<uint32_t> taken = holders_of(group.copies());
  taken.insert(taken.end(), group.copies().homes().begin(), group.copies().homes().end());
  for (const uint32_t id : taken) {
    const Target& target = *find_in(map.targets(), id, &Target::id);
    servers.insert(target.node());
    if (condition(id) != Condition::lost) hosts.insert(host_of(target));
  }

  std::vector<uint32_t> elsewhere;
  std::vector<uint32_t> nearby;
  for (const Target& target : map.targets()) {
    if (!can_take(target, group.pool()) || servers.contains(target.node())) continue;
    (hosts.contains(host_of(target)) ? nearby : elsewhere).push_back(target.id());
  }
  const std::vector<uint32_t>& candidates = elsewhere.empty() ? nearby : elsewhere;
  if (candidates.empty()) return std::nullopt;
  const size_t next =
      std::ranges::upper_bound(candidates, group.copies().homes(0)) - candidates.begin();
  return candidates[(next + ((group.id() - 1) % groups_per_target)) % candidates.size()];
}

}  // namespace

bool can_take(const Target& target, const std::string& pool) {
  return target.duty() == pb::ClusterMap::SERVING && !target.down() &&
         (pool.empty() || std::ranges::count(target.pools(), pool) > 0);
}

void add_groups(pb::ClusterMap& map) {
  std::set<std::pair<uint32_t, std::string>> present;
  for (const Group& group : map.groups()) {
    if (!group.lost()) present.emplace(group.copies().homes(0), group.pool());
  }
  uint32_t id = map.groups().empty() ? 0 : map.groups().rbegin()->id();
  for (const Target& target : map.targets()) {
    if (!can_take(target, "")) continue;
    std::vector<std::string> pools{""};
    pools.insert(pools.end(), target.pools().begin(), target.pools().end());
    for (const std::string& pool : pools) {
      if (!present.emplace(target.id(), pool).second) continue;
      for (uint32_t i = 0; i < groups_per_target; ++i) {
        Group& group = *map.add_groups();
        group.set_id(++id);
        group.set_pool(pool);
        *group.mutable_copies() = first_copy(target.id());
      }
    }
  }
}

void trim_homes(pb::Copies& copies, const ConditionOf& condition) {
  auto& homes = *copies.mutable_homes();
  while (std::cmp_greater(homes.size(), copies.wanted())) {
    homes.erase(std::ranges::max_element(homes, std::less_equal(), [&](uint32_t home) {
      return std::pair(condition(home) >= Condition::down, !lists(copies.members(), home));
    }));
  }
}

void find_homes(const pb::ClusterMap& map, Group& group, const ConditionOf& condition) {
  pb::Copies& copies = *group.mutable_copies();
  for (uint32_t& home : *copies.mutable_homes()) {
    if (condition(home) != Condition::lost || takes_writes(copies, home)) continue;
    reached(FaultPoint::group_rehomed);
    home = choose_home(map, group, condition).value_or(home);
  }
  while (std::cmp_less(copies.homes_size(), copies.wanted())) {
    const std::optional<uint32_t> home = choose_home(map, group, condition);
    if (!home) break;
    copies.add_homes(*home);
  }
}

void deal_partners_again(pb::ClusterMap& map, const Conditions& conditions) {
  const auto server_of = [&map](uint32_t id) {
    return find_in(map.targets(), id, &Target::id)->node();
  };
  for (Group& group : *map.mutable_groups()) {
    pb::Copies& copies = *group.mutable_copies();
    Group fresh = group;
    *fresh.mutable_copies() = first_copy(copies.homes(0));
    fresh.mutable_copies()->set_wanted(copies.homes_size());
    find_homes(map, fresh, conditions.of_targets());
    if (fresh.copies().homes_size() < copies.homes_size()) continue;

    // A server holds a group once, even during a move.
    const std::vector<uint32_t> holders = holders_of(copies);
    for (int i = 1; i < copies.homes_size(); ++i) {
      const uint32_t home = fresh.copies().homes(i);
      const auto neighbour = std::ranges::find(holders, server_of(home), server_of);
      copies.set_homes(i, neighbour == holders.end() ? home : *neighbour);
    }
  }
}

}  // namespace weft
