#include "meta/data/placement.h"

#include <algorithm>

#include "common/layout/layout.h"
#include "common/layout/partition.h"
#include "meta/coordinator/homes.h"
#include "meta/placement/policies.h"

namespace weft::meta {
namespace {

// Keeps an inode, with a full load of xattrs and marks, within half a message.
constexpr size_t max_stripes_per_layout = 1024;

bool is_in(const std::string& pool, const ClusterMap::Target& target) {
  return pool.empty() || std::ranges::count(target.pools, pool) > 0;
}

// The pool's targets, ordered so that neighbours are on different servers.
std::vector<TargetId> targets_in(const std::string& pool, const ClusterMap& map, bool down_too) {
  std::map<NodeId, int> seen;
  std::vector<std::pair<int, TargetId>> ranked;
  for (const auto& [id, target] : map.targets()) {
    if (is_in(pool, target) && target.duty == pb::ClusterMap::SERVING &&
        target.groups.contains(pool) && (down_too || !target.down)) {
      ranked.emplace_back(seen[target.node]++, id);
    }
  }
  std::ranges::sort(ranked);
  std::vector<TargetId> targets;
  targets.reserve(ranked.size());
  for (const auto& [rank, id] : ranked) targets.push_back(id);
  return targets;
}

Failure lacks(const std::string& where, uint32_t target, const ClusterMap& map) {
  const pb::ClusterMap::Duty duty = map.duty_of(TargetId{target});
  if (duty == pb::ClusterMap::SERVING) return fail(EINVAL, "{} has no target {}", where, target);
  return fail(EINVAL, "target {} is {}, and takes no new files", target, name_of(duty));
}

// Files in a row differ in it, so that even a few large ones leave groups small enough to move. And
// those that start on one target take all its groups in turn.
uint64_t row_of(uint64_t turn, uint64_t targets) {
  const uint64_t spacing = std::max<uint64_t>(groups_per_target / targets, 1);
  return (turn / targets) + (turn % targets * spacing);
}

Result<std::vector<TargetId>> choose_targets(const pb::LayoutSpec::Extent& wish,
                                             const ClusterMap& map, const DataPolicy& policy,
                                             Occasion& occasion) {
  const std::string where = wish.pool().empty() ? "the cluster" : "pool " + wish.pool();
  // Those that are down are passed over, unless the wish cannot be met without them.
  std::vector<TargetId> targets = targets_in(wish.pool(), map, false);
  if (std::cmp_less(targets.size(), std::max(wish.stripe_count(), 1)) || !wish.targets().empty() ||
      wish.has_first_target()) {
    targets = targets_in(wish.pool(), map, true);
  }
  if (targets.empty()) {
    return fail(wish.pool().empty() ? ENOSPC : EINVAL, "{} has no targets", where);
  }
  size_t count = wish.stripe_count() < 0 ? std::min<size_t>(targets.size(), max_stripe_count)
                                         : std::max(wish.stripe_count(), 1);
  std::optional<size_t> first;

  if (!wish.targets().empty()) {
    std::vector<TargetId> listed;
    for (const uint32_t id : wish.targets()) {
      if (std::ranges::count(targets, TargetId{id}) == 0) return lacks(where, id, map);
      listed.push_back(TargetId{id});
    }
    targets = std::move(listed);
    count = targets.size();
    first = 0;
  }
  if (wish.has_first_target()) {
    first = std::ranges::find(targets, TargetId{wish.first_target()}) - targets.begin();
    if (first == targets.size()) return lacks(where, wish.first_target(), map);
  }
  if (count > targets.size()) {
    return fail(EINVAL, "a stripe count of {} needs as many targets, and {} has {}", count, where,
                targets.size());
  }
  if (first) {
    std::ranges::rotate(targets, targets.begin() + static_cast<ptrdiff_t>(*first));
  } else {
    policy.choose(targets, count, occasion);
  }
  targets.resize(count);
  return targets;
}

}  // namespace

Result<pb::Layout> place_file(const pb::LayoutSpec& spec, const ClusterMap& map,
                              Occasion occasion) {
  static const pb::LayoutSpec stock = stock_layout();
  WEFT_TRY(check_spec(spec));
  WEFT_ASSIGN(const DataPolicy* policy, data_policy(spec.placement().data()));
  const uint64_t row = row_of(occasion.turn, std::max<size_t>(map.targets().size(), 1));
  pb::Layout layout;
  size_t stripes = 0;
  for (const auto& wish : (spec.extents().empty() ? stock : spec).extents()) {
    WEFT_ASSIGN(const auto targets, choose_targets(wish, map, *policy, occasion));
    auto& extent = *layout.add_extents();
    extent.set_end(wish.end());
    extent.set_stripe_size(wish.stripe_size() == 0 ? stock_stripe_size : wish.stripe_size());
    extent.set_pool(wish.pool());
    for (const TargetId target : targets) {
      const std::vector<GroupId>& groups = map.targets().at(target).groups.at(wish.pool());
      extent.add_groups(raw(groups[row % groups.size()]));
    }
    stripes += targets.size();
  }
  if (stripes > max_stripes_per_layout) {
    return fail(EINVAL, "a layout's stripe counts add up to at most {}", max_stripes_per_layout);
  }
  return layout;
}

pb::LayoutSpec without_drained(pb::LayoutSpec spec, const ClusterMap& map) {
  const auto has_left = [&map](uint32_t id) {
    return map.duty_of(TargetId{id}) != pb::ClusterMap::SERVING;
  };
  for (auto& wish : *spec.mutable_extents()) {
    if (std::ranges::none_of(map.targets(), [&](const auto& target) {
          return target.second.duty != pb::ClusterMap::SERVING && is_in(wish.pool(), target.second);
        })) {
      continue;
    }
    if (wish.has_first_target() && has_left(wish.first_target())) wish.clear_first_target();
    auto& named = *wish.mutable_targets();
    if (!named.empty()) {
      const int count = named.size();
      named.erase(std::ranges::remove_if(named, has_left).begin(), named.end());
      wish.set_stripe_count(named.empty() ? count : named.size());
    }
    const auto serving = static_cast<int>(targets_in(wish.pool(), map, true).size());
    if (named.empty()) wish.set_stripe_count(std::min(wish.stripe_count(), serving));
  }
  return spec;
}

Result<pb::Layout> place_anew(const pb::Layout& old, const ClusterMap& map, Occasion occasion) {
  pb::LayoutSpec spec;
  for (const auto& extent : old.extents()) {
    auto& wish = *spec.add_extents();
    wish.set_end(extent.end());
    wish.set_stripe_size(extent.stripe_size());
    wish.set_stripe_count(extent.groups_size());
    wish.set_pool(extent.pool());
  }
  return place_file(without_drained(std::move(spec), map), map, occasion);
}

Result<pb::PartitionMap> place_directory(const pb::DirectorySpec& spec, uint32_t shard_count,
                                         const std::function<uint64_t()>& choose_home) {
  if (shard_count == 0) return fail(EAGAIN);
  if (spec.count() < -1 || std::cmp_greater(spec.count(), shard_count)) {
    return fail(EINVAL, "a directory cannot lie on {} shards: the cluster has {}", spec.count(),
                shard_count);
  }
  if (spec.first_shard() >= shard_count) {
    return fail(EINVAL, "the cluster has no shard {}", spec.first_shard());
  }
  const auto first =
      static_cast<uint32_t>(spec.has_first_shard() ? spec.first_shard() : choose_home());
  std::vector<ShardId> shards(spec.count() < 0 ? shard_count : std::max(spec.count(), 1));
  for (uint32_t i = 0; i < shards.size(); ++i) shards[i] = ShardId{(first + i) % shard_count};
  return spread_over(shards);
}

}  // namespace weft::meta
