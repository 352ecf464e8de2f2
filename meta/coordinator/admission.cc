#include "meta/coordinator/admission.h"

#include <algorithm>
#include <set>

#include "common/config/settings.h"
#include "common/fabric/transport.h"
#include "common/runtime/fault_points.h"
#include "meta/coordinator/copy_rules.h"
#include "meta/coordinator/sorted_lists.h"
#include "meta/restored_instance.h"

namespace weft {
namespace {

using Server = pb::ClusterMap::Server;
using Target = pb::ClusterMap::Target;
using Shard = pb::ClusterMap::Shard;

Status check_addresses(const pb::ServiceReport& report, const std::string& server) {
  if (report.other_addresses_size() >= std::max(report.targets_size(), 1)) {
    return fail(EINVAL, "{} has more reactors than targets", server);
  }
  const auto bad = [](const Address& one) { return one.empty() || one.size() > max_address_size; };
  if (bad(report.address()) || std::ranges::any_of(report.other_addresses(), bad)) {
    return fail(EINVAL, "{} gives an address that is not of 1 to {} bytes", server,
                max_address_size);
  }
  return {};
}

Status check_targets(const pb::ServiceReport& report, const std::string& server) {
  if (report.targets_size() > max_targets_per_server) {
    return fail(EINVAL, "{} has more than {} targets", server, max_targets_per_server);
  }
  std::set<uint32_t> ids;
  for (const auto& target : report.targets()) {
    if (!ids.insert(target.id()).second) {
      return fail(EINVAL, "{} lists target {} twice", server, target.id());
    }
    if (std::cmp_greater(target.reactor(), report.other_addresses_size())) {
      return fail(EINVAL, "{} has no reactor {} for target {}", server, target.reactor(),
                  target.id());
    }
    const auto bad_name = [](const std::string& pool) {
      return pool.empty() || pool.size() > max_pool_name_size;
    };
    if (target.pools_size() > max_pools_per_target ||
        std::ranges::any_of(target.pools(), bad_name)) {
      return fail(EINVAL, "target {} of {} may be in up to {} pools, with names of 1 to {} bytes",
                  target.id(), server, max_pools_per_target, max_pool_name_size);
    }
  }
  return {};
}

Status check_shards(const pb::ServiceReport& report, const std::string& server) {
  if (report.shard_copies() > max_copies) {
    return fail(EINVAL, "{} wants more than {} copies of its shard", server, max_copies);
  }
  std::set<uint32_t> ids;
  for (const uint32_t shard : report.shards()) {
    if (shard >= max_shards) {
      return fail(EINVAL, "{} claims shard {}, but ids end at {}", server, shard, max_shards - 1);
    }
    if (!ids.insert(shard).second) return fail(EINVAL, "{} lists shard {} twice", server, shard);
  }
  return {};
}

Failure taken(std::string_view kind, uint32_t id, uint64_t claimant, uint64_t owner) {
  return fail(EEXIST, "{} claims {} {}, which belongs to {}; give it another id in the config",
              name_of(NodeId{claimant}), kind, id, name_of(NodeId{owner}));
}

Failure replaced(std::string_view kind, uint32_t id, std::string_view dir) {
  return fail(EMEDIUMTYPE,
              "{} does not hold the data of {} {}, which has joined the cluster before; "
              "mount its drive or put the directory back",
              dir, kind, id);
}

Status place_server(pb::ClusterMap& map, const pb::ServiceReport& report) {
  Server* server = find_in(*map.mutable_servers(), report.node(), &Server::node);
  if (server == nullptr) {
    if (map.servers_size() >= max_servers) {
      return fail(ENOSPC, "the cluster already has {} servers", max_servers);
    }
    server = &insert_in(*map.mutable_servers(), report.node(), &Server::node);
    server->set_node(report.node());
  }
  server->set_address(report.address());
  *server->mutable_other_addresses() = report.other_addresses();
  server->set_host(report.host());
  if (server->instance() != report.shard_instance()) server->clear_duty();
  if (!report.shards().empty()) server->set_shard(report.shards(0));
  server->set_instance(report.shard_instance());
  server->set_incarnation(report.incarnation());
  return {};
}

// A target serves only in an incarnation that the map has, so no other's end can matter.
void end_incarnation(Target& target, const pb::TargetReport& report) {
  auto& endings = *target.mutable_endings();
  if (endings.size() == max_endings) endings.erase(endings.begin());
  pb::Ending& ending = *endings.Add();
  ending.set_incarnation(target.incarnation());
  const auto known =
      std::ranges::find(report.endings(), target.incarnation(), &pb::Ending::incarnation);
  if (known != report.endings().end()) ending.set_survived(known->survived());
}

Status place_target(pb::ClusterMap& map, uint64_t node, const pb::TargetReport& report) {
  Target* target = find_in(*map.mutable_targets(), report.id(), &Target::id);
  if (target == nullptr) {
    if (map.targets_size() >= max_targets) {
      return fail(ENOSPC, "the cluster already has {} targets", max_targets);
    }
    target = &insert_in(*map.mutable_targets(), report.id(), &Target::id);
    target->set_id(report.id());
    target->set_node(node);
  } else if (target->duty() == pb::ClusterMap::RETIRED && target->instance() != report.instance()) {
    end_incarnation(*target, report);
    target->set_node(node);
    target->clear_duty();
  } else if (target->node() != node) {
    return taken("target", report.id(), node, target->node());
  } else if (target->instance() == report.instance() &&
             target->incarnation() > report.incarnation()) {
    return fail(ESTALE, "{} holds an older state of target {} than the cluster has seen",
                report.dir(), report.id());
  } else if (const bool wiped = target->instance() != report.instance();
             wiped || target->incarnation() != report.incarnation()) {
    for (auto& group : *map.mutable_groups()) {
      if (!wiped) {
        note_restart(*group.mutable_copies(), report.id());
      } else if (!remove_holder(*group.mutable_copies(), report.id())) {
        return replaced("target", report.id(), report.dir());
      }
    }
    if (wiped) reached(FaultPoint::wiped_store_admitted);
    end_incarnation(*target, report);
  }
  target->set_instance(report.instance());
  target->set_incarnation(report.incarnation());
  target->set_reactor(report.reactor());
  *target->mutable_pools() = report.pools();
  return {};
}

// A new server may take the place of one that is down and has been left behind.
bool has_vacancy(const pb::ClusterMap& map, const pb::Copies& copies) {
  return std::cmp_less(std::ranges::count_if(copies.homes(),
                                             [&](uint32_t home) {
                                               const Server* server = find_in(
                                                   map.servers(), raw(node_id(Role::meta, home)),
                                                   &Server::node);
                                               return takes_writes(copies, home) || !server->down();
                                             }),
                       copies.wanted());
}

// Hosts' configs may differ. So a newcomer adds at most its own copy, and no config takes away one
// that is running.
uint32_t copies_wanted(const pb::ClusterMap& map, const pb::Copies& copies,
                       const pb::ServiceReport& report) {
  const uint32_t listed = std::max(report.shard_copies(), 1U);
  if (!involves(copies, number_of(NodeId{report.node()}))) {
    return std::max(copies.wanted(), std::min<uint32_t>(listed, copies.homes_size() + 1));
  }
  const auto running = std::ranges::count_if(copies.homes(), [&map](uint32_t home) {
    return !find_in(map.servers(), raw(node_id(Role::meta, home)), &Server::node)->down();
  });
  return std::min(copies.wanted(), std::max<uint32_t>(listed, running));
}

// A host that joins knows nothing of the shard's other servers, so its config cannot ask for a copy
// beyond the usual number. Its allotment does.
bool is_extra_copy(const pb::ClusterMap& map, const Shard& shard, uint32_t holder) {
  const auto is_ours = [&](const pb::Allotments::Promise& promise) {
    return promise.meta() == holder && promise.shard() == shard.id();
  };
  return shard.copies().wanted() < max_copies && !has_vacancy(map, shard.copies()) &&
         std::ranges::any_of(map.allotments().promises(), is_ours);
}

bool has_left(const Server* server, const pb::ServiceReport& report) {
  return server != nullptr && server->duty() != pb::ClusterMap::SERVING &&
         server->instance() == report.shard_instance();
}

// Before the server's own entry changes.
Status place_shard(pb::ClusterMap& map, const pb::ServiceReport& report, uint32_t id) {
  const uint32_t holder = number_of(NodeId{report.node()});
  Shard* shard = find_in(*map.mutable_shards(), id, &Shard::id);
  if (shard == nullptr) {
    shard = &insert_in(*map.mutable_shards(), id, &Shard::id);
    shard->set_id(id);
    *shard->mutable_copies() = first_copy(holder);
    shard->mutable_copies()->set_wanted(std::max(report.shard_copies(), 1U));
    return {};
  }
  pb::Copies& copies = *shard->mutable_copies();
  const Server* old = find_in(map.servers(), report.node(), &Server::node);
  if (!has_left(old, report)) copies.set_wanted(copies_wanted(map, copies, report));
  if (old == nullptr && is_extra_copy(map, *shard, holder)) copies.set_wanted(copies.wanted() + 1);
  if (!has_left(old, report) && !involves(copies, holder)) {
    if (!has_vacancy(map, copies)) {
      return taken("shard", id, report.node(), raw(node_id(Role::meta, copies.members(0))));
    }
    copies.add_homes(holder);
  }
  if (old == nullptr) return {};
  if (old->instance() != report.shard_instance()) {
    // Of several restored copies, the last to come stays, and the others are healed from it.
    if (remove_holder(copies, holder)) return {};
    if (!is_restored(report.shard_instance())) return replaced("shard", id, report.dir());
    note_restart(copies, holder);
  } else if (old->incarnation() != report.incarnation()) {
    note_restart(copies, holder);
  }
  return {};
}

}  // namespace

Status check_report(const pb::ServiceReport& report) {
  const Role role = role_of(NodeId{report.node()});
  const std::string server = name_of(NodeId{report.node()});
  if ((role != Role::meta && role != Role::storage) || reactor_of(NodeId{report.node()}) != 0) {
    return fail(EINVAL, "{} is not a metadata or storage server", server);
  }
  if (number_of(NodeId{report.node()}) > UINT32_MAX || report.host().size() > max_host_size) {
    return fail(EINVAL, "{} has an id or a host name that is too long", server);
  }
  WEFT_TRY(check_addresses(report, server));
  if (role == Role::meta ? !report.targets().empty() : !report.shards().empty()) {
    return fail(EINVAL, "{} cannot hold {}", server, role == Role::meta ? "targets" : "shards");
  }
  WEFT_TRY(check_targets(report, server));
  return check_shards(report, server);
}

Status leave_out_retired(const pb::ClusterMap& map, pb::ServiceReport& report) {
  const auto is_retired = [](const auto* entry, uint64_t instance) {
    return entry != nullptr && entry->duty() == pb::ClusterMap::RETIRED &&
           entry->instance() == instance;
  };
  auto& targets = *report.mutable_targets();
  const auto retired = std::ranges::remove_if(targets, [&](const pb::TargetReport& target) {
    return is_retired(find_in(map.targets(), target.id(), &Target::id), target.instance());
  });
  const bool all = !targets.empty() && retired.begin() == targets.begin();
  targets.erase(retired.begin(), retired.end());
  if (!all &&
      !is_retired(find_in(map.servers(), report.node(), &Server::node), report.shard_instance())) {
    return {};
  }
  return fail(EMEDIUMTYPE, "{} was retired; stop it, and take it out of the config",
              name_of(NodeId{report.node()}));
}

bool is_current(const pb::ClusterMap& map, const pb::ServiceReport& report) {
  const auto has_target = [&](const pb::TargetReport& reported) {
    const Target* target = find_in(map.targets(), reported.id(), &Target::id);
    return target != nullptr && target->node() == report.node() &&
           target->instance() == reported.instance() && target->reactor() == reported.reactor() &&
           target->incarnation() == reported.incarnation() &&
           std::ranges::equal(target->pools(), reported.pools());
  };
  const Server* server = find_in(map.servers(), report.node(), &Server::node);
  const auto has_shard = [&](uint32_t id) {
    if (has_left(server, report)) return true;
    const Shard* shard = find_in(map.shards(), id, &Shard::id);
    return shard != nullptr && lists(shard->copies().homes(), number_of(NodeId{report.node()}));
  };
  return server != nullptr && server->address() == report.address() &&
         server->host() == report.host() && server->instance() == report.shard_instance() &&
         server->incarnation() == report.incarnation() &&
         std::ranges::equal(server->other_addresses(), report.other_addresses()) &&
         std::ranges::all_of(report.targets(), has_target) &&
         std::ranges::all_of(report.shards(), has_shard);
}

Result<pb::ClusterMap> with_server(pb::ClusterMap map, const pb::ServiceReport& report) {
  for (const uint32_t shard : report.shards()) WEFT_TRY(place_shard(map, report, shard));
  WEFT_TRY(place_server(map, report));
  for (const auto& target : report.targets()) WEFT_TRY(place_target(map, report.node(), target));
  return map;
}

}  // namespace weft
