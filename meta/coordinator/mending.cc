#include "meta/coordinator/mending.h"

#include <set>

#include "meta/coordinator/sorted_lists.h"

namespace weft {
namespace {

using Group = pb::ClusterMap::Group;
using Server = pb::ClusterMap::Server;
using Shard = pb::ClusterMap::Shard;
using Target = pb::ClusterMap::Target;

// A group that has all its copies must not wait for a new home that is gone, or fill one up.
bool is_stranded(const pb::Copies& copies, const Conditions& conditions) {
  return std::cmp_greater_equal(copies.members_size(), copies.wanted()) &&
         std::ranges::any_of(copies.homes(), [&](uint32_t home) {
           return !lists(copies.members(), home) &&
                  (conditions.full_targets.contains(home) ||
                   conditions.of_targets()(home) == Condition::lost);
         });
}

// What a restarted target lost counts only if a group has had to rely on it.
void settle_endings(pb::ClusterMap& map) {
  std::set<uint32_t> relied_on;
  std::set<uint32_t> in_doubt;
  for (Group& group : *map.mutable_groups()) {
    pb::Copies& copies = *group.mutable_copies();
    if (lists(copies.restarted(), copies.members(0))) relied_on.insert(copies.members(0));
    if (is_alone(copies)) copies.clear_restarted();
    in_doubt.insert(copies.restarted().begin(), copies.restarted().end());
  }
  for (Target& target : *map.mutable_targets()) {
    for (pb::Ending& ending : *target.mutable_endings()) {
      if (ending.state() != pb::Ending::OPEN) continue;
      if (relied_on.contains(target.id())) {
        ending.set_state(pb::Ending::FINAL);
      } else if (!in_doubt.contains(target.id())) {
        ending.set_state(pb::Ending::COVERED);
      }
    }
  }
}

void mend_groups(pb::ClusterMap& map, const CopyWishes& wishes, const Conditions& conditions) {
  const ConditionOf condition = conditions.of_targets();
  for (Target& target : *map.mutable_targets())
    target.set_down(condition(target.id()) >= Condition::down);
  add_groups(map);
  const bool all_joined =
      conditions.stopped_waiting || std::cmp_greater_equal(map.targets_size(), wishes.targets);
  for (Group& group : *map.mutable_groups()) {
    pb::Copies& copies = *group.mutable_copies();
    const auto own = wishes.pool_copies.find(group.pool());
    copies.set_wanted(own == wishes.pool_copies.end() ? wishes.copies : own->second);
    if (group.lost()) copies.set_wanted(1);
    drop_failed(copies, condition);
    if (is_stranded(copies, conditions)) call_off_move(copies);
    trim_homes(copies, condition);
    if (all_joined) find_homes(map, group, condition);
    drop_surplus(copies, condition);
    hand_back(copies, condition);
  }
  settle_endings(map);
}

// A shard stays with its primary, since moving it stalls its clients.
void mend_shards(pb::ClusterMap& map, const Conditions& conditions) {
  const ConditionOf condition = conditions.of_metas();
  for (Server& server : *map.mutable_servers()) {
    const NodeId node{server.node()};
    if (role_of(node) == Role::meta) server.set_down(condition(number_of(node)) >= Condition::down);
  }
  for (Shard& shard : *map.mutable_shards()) {
    pb::Copies& copies = *shard.mutable_copies();
    drop_failed(copies, condition);
    trim_homes(copies, condition);
    drop_surplus(copies, condition);
    if (is_alone(copies)) copies.clear_restarted();
  }
}

}  // namespace

void apply_edits(pb::ClusterMap& map, NodeId sender, const pb::EditCopiesRequest& request,
                 const Conditions& conditions) {
  for (const pb::CopiesEdit& edit : request.edits()) {
    if (edit.has_shard()) {
      Shard* shard = find_in(*map.mutable_shards(), edit.shard(), &Shard::id);
      if (shard == nullptr || node_id(Role::meta, shard->copies().members(0)) != sender) continue;
      apply_edit(*shard->mutable_copies(), edit, conditions.of_metas());
    } else if (Group* group = find_in(*map.mutable_groups(), edit.group(), &Group::id)) {
      const NodeId server{find_in(map.targets(), group->copies().members(0), &Target::id)->node()};
      if (reactor_node(server, reactor_of(sender)) != sender) continue;
      apply_edit(*group->mutable_copies(), edit, conditions.of_targets());
    }
  }
}

void mend(pb::ClusterMap& map, const CopyWishes& wishes, const Conditions& conditions) {
  mend_groups(map, wishes, conditions);
  mend_shards(map, conditions);
}

}  // namespace weft
