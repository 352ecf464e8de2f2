#pragma once

#include <span>
#include <string_view>

#include "common/cluster/ids.h"
#include "meta/placement/figures.h"

// What a placement policy is. docs/placement.md walks through adding one.
namespace weft::meta {

// SplitMix64. The standard library's distributions differ between builds.
class Dice {
 public:
  Dice(uint64_t seed, ShardId shard, uint64_t turn)
      : state_(mix(mix(mix(seed + step) + raw(shard)) + turn)) {}

  uint64_t below(uint64_t bound) {
    state_ += step;
    return static_cast<uint64_t>((__uint128_t{mix(state_)} * bound) >> 64);
  }

 private:
  static constexpr uint64_t step = 0x9e3779b97f4a7c15;

  static constexpr uint64_t mix(uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  uint64_t state_;
};

// All that one choice may depend on, so that a policy needs no state of its own.
struct Occasion {
  Occasion(ShardId at, uint64_t number, uint64_t seed, Figures& latest)
      : shard(at), turn(number), dice(seed, at, number), figures(latest) {}

  ShardId shard;  // The one that chooses, which holds the new name.
  uint64_t turn;  // Counts its files, or its directories, from its id.
  Dice dice;
  Figures& figures;
};

struct DataPolicy {
  std::string_view name;
  bool needs_figures = false;

  // Moves its choice for one extent to the first `count` places, which is from one to all of them.
  // The targets come so that neighbours are on different servers.
  void (*choose)(std::span<TargetId> targets, size_t count, Occasion& occasion) = nullptr;
};

struct NewDirectory {
  InodeId parent{};
  std::string_view name;
  uint32_t shard_count = 1;  // At least 1.
};

struct DirectoryPolicy {
  std::string_view name;
  bool needs_figures = false;

  // The home, which is below the count of shards.
  uint64_t (*choose)(const NewDirectory& directory, Occasion& occasion) = nullptr;
};

}  // namespace weft::meta
