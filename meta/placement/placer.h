#pragma once

#include "common/cluster/cluster_view.h"
#include "meta/placement/policy.h"

namespace weft::meta {

// What a shard keeps between choices: whose turn it is, and the figures. It fetches those only
// while some policy wants them.
class Placer : Pinned {
 public:
  // Each shard starts its turns somewhere else.
  Placer(ShardId shard, ClusterView& cluster)
      : shard_(shard), cluster_(cluster), files_(raw(shard)), directories_(raw(shard)) {}

  Occasion next_file(uint64_t seed) { return {shard_, files_++, seed, figures_}; }
  Occasion next_directory(uint64_t seed) { return {shard_, directories_++, seed, figures_}; }

  // Starts a fetch if one is due, and waits for it only if there are no recent figures. While the
  // coordinator is silent nobody waits, and all targets and shards come to look alike.
  Task<> want_figures();

 private:
  Task<> renew();
  Task<Result<Figures>> fetch();

  ShardId shard_;
  ClusterView& cluster_;
  uint64_t files_;
  uint64_t directories_;

  Figures figures_;
  std::optional<Instant> fetched_at_;  // Nothing while there are no figures.
  std::optional<Instant> tried_at_;
  bool fetching_ = false;
  bool failing_ = false;
  WaitQueue fetched_;
};

}  // namespace weft::meta
