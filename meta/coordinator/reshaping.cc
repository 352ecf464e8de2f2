#include "meta/coordinator/reshaping.h"

#include <set>

#include "common/cluster/ids.h"
#include "common/config/settings.h"
#include "meta/coordinator/copy_rules.h"
#include "meta/coordinator/homes.h"
#include "meta/coordinator/sorted_lists.h"

namespace weft {
namespace {

using Duty = pb::ClusterMap::Duty;
using Group = pb::ClusterMap::Group;
using Server = pb::ClusterMap::Server;
using Shard = pb::ClusterMap::Shard;
using Target = pb::ClusterMap::Target;

// A member that is to go keeps leaving.
void call_off_moves(pb::ClusterMap& map, const std::function<bool(const pb::Copies&)>& chosen) {
  const auto is_serving = [&map](uint32_t member) {
    return find_in(map.targets(), member, &Target::id)->duty() == pb::ClusterMap::SERVING;
  };
  for (Group& group : *map.mutable_groups()) {
    pb::Copies& copies = *group.mutable_copies();
    if (chosen(copies) && std::ranges::all_of(copies.members(), is_serving)) call_off_move(copies);
  }
}

// Files still name the group, so someone must go on answering for it.
Status give_up(const pb::ClusterMap& map, Group& group) {
  std::vector<uint32_t> heirs;
  for (const Target& target : map.targets()) {
    if (can_take(target, "")) heirs.push_back(target.id());
  }
  if (heirs.empty()) return fail(ENOSPC, "no target would be left; add a storage server first");
  pb::Copies copies = first_copy(heirs[group.id() % heirs.size()]);
  copies.set_epoch(group.copies().epoch() + 1);
  *group.mutable_copies() = std::move(copies);
  group.clear_pool();
  group.set_lost(true);
  return {};
}

Status retire(pb::ClusterMap& map, const Target& target, bool accept_data_loss) {
  int only_copies = 0;
  for (Group& group : *map.mutable_groups()) {
    pb::Copies& copies = *group.mutable_copies();
    if (!involves(copies, target.id())) continue;
    if (!target.down()) {
      return fail(EBUSY, R"(target {} still has groups; run "weft drain" on it first)",
                  target.id());
    }
    if (remove_holder(copies, target.id())) {
      remove_home(copies, target.id());
      continue;
    }
    if (!group.lost()) ++only_copies;
    WEFT_TRY(give_up(map, group));
  }
  if (only_copies == 0 || accept_data_loss) return {};
  return fail(ENODATA,
              "target {} has the only copy of {} groups, and \"weft fsck\" lists the files with "
              "bytes in them; bring it back and drain it, or give those bytes up for good with "
              "--accept-data-loss",
              target.id(), only_copies);
}

Status check_not_retired(Duty old, Duty duty, const std::string& name) {
  if (old != pb::ClusterMap::RETIRED || duty == old) return {};
  return fail(EINVAL, "{} is retired; it can only join anew, on an empty directory", name);
}

Status change_target(pb::ClusterMap& map, uint32_t id, const pb::ReshapeRequest& request) {
  Target* target = find_in(*map.mutable_targets(), id, &Target::id);
  if (target == nullptr) return fail(ENOENT, "the cluster has no target {}", id);
  WEFT_TRY(check_not_retired(target->duty(), request.duty(), fmt::format("target {}", id)));
  if (target->duty() == request.duty()) return {};
  target->set_duty(request.duty());
  if (request.duty() == pb::ClusterMap::RETIRED)
    return retire(map, *target, request.accept_data_loss());
  return {};
}

// The shard then has one copy less. Its last one cannot go.
Status leave_shard(pb::Copies& copies, const Server& server, Duty duty) {
  const uint32_t id = number_of(NodeId{server.node()});
  if (duty == pb::ClusterMap::RETIRED && !remove_holder(copies, id)) {
    return fail(ENODATA,
                "meta {} has the only copy of shard {}; bring it back, or restore a backup", id,
                server.shard());
  }
  if (!lists(copies.homes(), id)) return {};
  if (duty == pb::ClusterMap::DRAINING && copies.homes_size() == 1) {
    return fail(EBUSY, "meta {} is the only server of shard {}; start another for that shard first",
                id, server.shard());
  }
  remove_home(copies, id);
  copies.set_wanted(std::max<uint32_t>(copies.wanted() - 1, copies.homes_size()));
  return {};
}

Status return_to_shard(pb::Copies& copies, const Server& server) {
  const uint32_t id = number_of(NodeId{server.node()});
  if (lists(copies.homes(), id)) return {};
  if (std::cmp_greater_equal(copies.homes_size(), max_copies)) {
    return fail(EINVAL, "shard {} has {} copies without meta {}, and can have no more",
                server.shard(), max_copies, id);
  }
  copies.add_homes(id);
  copies.set_wanted(std::max<uint32_t>(copies.wanted(), copies.homes_size()));
  return {};
}

Status change_meta(pb::ClusterMap& map, uint32_t id, Duty duty) {
  const NodeId node = node_id(Role::meta, id);
  Server* server = find_in(*map.mutable_servers(), raw(node), &Server::node);
  Shard* shard =
      server == nullptr ? nullptr : find_in(*map.mutable_shards(), server->shard(), &Shard::id);
  if (shard == nullptr) return fail(ENOENT, "the cluster has no meta {}", id);
  WEFT_TRY(check_not_retired(server->duty(), duty, name_of(node)));
  if (server->duty() == duty && duty == pb::ClusterMap::SERVING) return {};
  server->set_duty(duty);

  pb::Copies& copies = *shard->mutable_copies();
  if (duty == pb::ClusterMap::SERVING) return return_to_shard(copies, *server);
  if (duty == pb::ClusterMap::RETIRED && involves(copies, id) && !server->down()) {
    return fail(EBUSY, R"(meta {} still has a copy of shard {}; run "weft drain" on it first)", id,
                server->shard());
  }
  return leave_shard(copies, *server, duty);
}

Status move(pb::ClusterMap& map, const pb::ReshapeRequest::Move& move) {
  Group* group = find_in(*map.mutable_groups(), move.group(), &Group::id);
  if (group == nullptr || move.to_size() != move.from_size()) {
    return fail(EINVAL, "the move of group {} is malformed", move.group());
  }
  if (!std::ranges::equal(group->copies().homes(), move.from())) return {};
  std::set<uint64_t> servers;
  for (const uint32_t id : move.to()) {
    const Target* target = find_in(map.targets(), id, &Target::id);
    if (target == nullptr || !servers.insert(target->node()).second ||
        (!lists(move.from(), id) && !can_take(*target, group->pool()))) {
      return fail(EINVAL, R"(target {} cannot take group {}; see "weft status")", id, move.group());
    }
  }
  *group->mutable_copies()->mutable_homes() = move.to();
  return {};
}

}  // namespace

Result<pb::ClusterMap> reshaped(pb::ClusterMap map, const pb::ReshapeRequest& request) {
  if (!pb::ClusterMap::Duty_IsValid(request.duty())) return fail(EINVAL, "there is no such duty");
  // A rate holds until its moves have ended.
  const auto moves = [](const Group& group) { return is_moving(group.copies()); };
  if (request.has_move_rate() || std::ranges::none_of(map.groups(), moves))
    map.set_move_rate(request.move_rate());

  for (const uint32_t id : request.targets()) WEFT_TRY(change_target(map, id, request));
  for (const uint32_t id : request.metas()) WEFT_TRY(change_meta(map, id, request.duty()));
  call_off_moves(map, [&request](const pb::Copies& copies) {
    const auto stays = [&](uint32_t member) {
      return lists(request.targets(), member) && !lists(copies.homes(), member);
    };
    return request.call_off() || std::ranges::any_of(copies.members(), stays);
  });
  for (const pb::ReshapeRequest::Move& each : request.moves()) WEFT_TRY(move(map, each));
  return map;
}

}  // namespace weft
