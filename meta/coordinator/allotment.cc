#include "meta/coordinator/allotment.h"

#include <climits>

#include "common/cluster/copies.h"
#include "common/config/settings.h"
#include "meta/coordinator/admission.h"
#include "meta/coordinator/sorted_lists.h"

namespace weft {
namespace {

using Promise = pb::Allotments::Promise;
using Server = pb::ClusterMap::Server;
using Shard = pb::ClusterMap::Shard;

constexpr uint64_t id_end = 1 << 16;  // A config takes none beyond.
constexpr int max_promises = 3 * max_shards;

const Server* meta_server(const pb::ClusterMap& map, uint32_t id) {
  return find_in(map.servers(), raw(node_id(Role::meta, id)), &Server::node);
}

// Servers that were listed by hand have their ids in the map alone.
uint64_t first_free_id(const pb::ClusterMap& map, Role role, uint64_t least) {
  for (const Server& server : map.servers()) {
    const NodeId node{server.node()};
    if (role_of(node) == role) least = std::max(least, number_of(node) + 1);
  }
  return least;
}

Result<pb::AllotReply> allot_storage(const pb::ClusterMap& map, const pb::AllotRequest& request,
                                     pb::Allotments& given) {
  if (std::cmp_greater(request.targets(), max_targets_per_server)) {
    return fail(EINVAL, "a storage server has at most {} drives", max_targets_per_server);
  }
  const uint64_t id =
      first_free_id(map, Role::storage, std::max(given.next_storage(), request.least_id()));
  uint64_t first = std::max(given.next_target(), request.least_target());
  for (const auto& target : map.targets()) first = std::max(first, uint64_t{target.id()} + 1);
  if (id >= id_end || first + request.targets() > id_end) {
    return fail(ENOSPC, "the cluster has used up its ids for storage servers or targets");
  }
  given.set_next_storage(id + 1);
  given.set_next_target(first + request.targets());
  pb::AllotReply reply;
  reply.set_id(id);
  reply.set_first_target(first);
  return reply;
}

// Who holds one shard, or has been promised to.
struct Holders {
  uint32_t wanted = 0;
  std::vector<std::string> hosts;
};

Holders shard_holders(const pb::ClusterMap& map, const pb::Allotments& given, uint32_t id,
                      uint32_t copies) {
  Holders holders{.wanted = copies};
  if (const Shard* shard = find_in(map.shards(), id, &Shard::id)) {
    holders.wanted = shard->copies().wanted();
    for (const uint32_t home : shard->copies().homes()) {
      const Server* server = meta_server(map, home);
      holders.hosts.push_back(server != nullptr ? server->host() : "");
    }
  }
  for (const Promise& promise : given.promises()) {
    if (promise.shard() == id) holders.hosts.push_back(promise.host());
  }
  return holders;
}

Result<uint32_t> choose_shard(const pb::ClusterMap& map, const pb::Allotments& given,
                              const pb::AllotRequest& request, uint32_t copies) {
  for (uint32_t id = 0; id < max_shards; ++id) {
    const Holders holders = shard_holders(map, given, id, copies);
    if (request.has_shard()) {
      if (id == request.shard()) return id;
      if (!holders.hosts.empty()) continue;
      return fail(EINVAL, "shards count from 0 without gaps, so the next new one is {}", id);
    }
    if (holders.hosts.size() < holders.wanted &&
        std::ranges::count(holders.hosts, request.host()) == 0) {
      return id;
    }
  }
  return fail(ENOSPC, "a cluster has at most {} shards", max_shards);
}

Result<pb::AllotReply> allot_meta(const pb::ClusterMap& map, const pb::AllotRequest& request,
                                  uint32_t copies, WallTime time, pb::Allotments& given) {
  const int64_t unix_seconds = time.time_since_epoch() / 1s;
  // Whoever asks again for the same directory has not heard the answer, or has not kept it.
  const auto is_over = [&](const Promise& promise) {
    return meta_server(map, promise.meta()) != nullptr ||
           promise.unix_seconds() < unix_seconds - (promise_life / 1s) ||
           (promise.host() == request.host() && promise.dir() == request.dir());
  };
  auto& promises = *given.mutable_promises();
  promises.erase(std::ranges::remove_if(promises, is_over).begin(), promises.end());
  if (promises.size() >= max_promises) {
    return fail(EBUSY, "{} metadata servers are still joining; try again later", max_promises);
  }

  const uint64_t id =
      first_free_id(map, Role::meta, std::max(given.next_meta(), request.least_id()));
  if (id >= id_end) return fail(ENOSPC, "the cluster has used up its ids for metadata servers");
  WEFT_ASSIGN(const uint32_t shard, choose_shard(map, given, request, copies));
  given.set_next_meta(id + 1);
  Promise& promise = *promises.Add();
  promise.set_meta(id);
  promise.set_shard(shard);
  promise.set_host(request.host());
  promise.set_dir(request.dir());
  promise.set_unix_seconds(unix_seconds);
  pb::AllotReply reply;
  reply.set_id(id);
  reply.set_shard(shard);
  return reply;
}

}  // namespace

Result<pb::AllotReply> allot_ids(pb::ClusterMap& map, const pb::AllotRequest& request,
                                 uint32_t copies, WallTime time) {
  if (request.host().size() > max_host_size || request.dir().size() > PATH_MAX) {
    return fail(EINVAL, "the name of the host or of the directory is too long");
  }
  pb::Allotments given = map.allotments();
  auto reply = request.targets() > 0 ? allot_storage(map, request, given)
                                     : allot_meta(map, request, copies, time, given);
  if (reply) *map.mutable_allotments() = std::move(given);
  return reply;
}

}  // namespace weft
