#pragma once

#include <algorithm>
#include <vector>

#include "common/proto/cluster.pb.h"
#include "common/runtime/clock.h"

// What everyone reads from a pb::Copies.
namespace weft {

// A holder serves only while the others have lately vouched that they know of no later epoch. One
// that goes on without another first waits this long, so the other has stopped by then.
inline constexpr Duration vouch_time = 1s;

// From when the question left, and a tenth short, in case the asker's clock runs slow.
inline constexpr Duration vouch_life = vouch_time * 9 / 10;

inline bool lists(const auto& ids, uint32_t id) { return std::ranges::find(ids, id) != ids.end(); }

inline bool takes_writes(const pb::Copies& copies, uint32_t id) {
  return lists(copies.members(), id) || lists(copies.joining(), id);
}

// The members, and then those that are joining.
inline std::vector<uint32_t> holders_of(const pb::Copies& copies) {
  std::vector<uint32_t> all(copies.members().begin(), copies.members().end());
  all.insert(all.end(), copies.joining().begin(), copies.joining().end());
  return all;
}

inline bool is_alone(const pb::Copies& copies) {
  return copies.members_size() + copies.joining_size() == 1;
}

inline bool is_in_sync(const pb::Copies& copies) {
  return copies.compared() && std::cmp_greater_equal(copies.members_size(), copies.wanted());
}

// Whether the members are the homes, and no others.
inline bool is_at_home(const pb::Copies& copies) {
  return std::ranges::is_permutation(copies.members(), copies.homes());
}

// Whether a member is to leave, once the homes have taken over.
inline bool is_moving(const pb::Copies& copies) {
  return std::ranges::any_of(copies.members(),
                             [&copies](uint32_t member) { return !lists(copies.homes(), member); });
}

// Whether it has a copy, or is meant to.
inline bool involves(const pb::Copies& copies, uint32_t id) {
  return lists(copies.homes(), id) || takes_writes(copies, id);
}

constexpr const char* name_of(pb::ClusterMap::Duty duty) {
  if (duty == pb::ClusterMap::SERVING) return "serving";
  return duty == pb::ClusterMap::DRAINING ? "draining" : "retired";
}

}  // namespace weft
