#include "meta/coordinator/usage.h"

#include "meta/coordinator/sorted_lists.h"

namespace weft {
namespace {

using Target = pb::ClusterMap::Target;

uint64_t saturating_sum(uint64_t one, uint64_t other) {
  return one + std::min(other, UINT64_MAX - one);
}

bool is_leaving(const pb::ClusterMap& map, uint32_t id) {
  const Target* target = find_in(map.targets(), id, &Target::id);
  return target != nullptr && target->duty() != pb::ClusterMap::SERVING;
}

}  // namespace

pb::Usage sum_usage(const pb::ClusterMap& map, const Reports& reports) {
  pb::Usage usage;
  std::map<uint64_t, uint64_t> free_by_filesystem;
  for (const auto& [node, report] : reports) {
    usage.set_inodes(saturating_sum(usage.inodes(), report.inodes()));
    for (const auto& target : report.targets()) {
      usage.set_used_bytes(saturating_sum(usage.used_bytes(), target.used_bytes()));
      if (!target.fault().empty() || is_leaving(map, target.id())) continue;
      // Targets that share a filesystem looked at different moments; the least is the safe one.
      uint64_t& free =
          free_by_filesystem.try_emplace(target.filesystem(), UINT64_MAX).first->second;
      free = std::min(free, target.free_bytes());
    }
  }
  for (const auto& [filesystem, free] : free_by_filesystem) {
    usage.set_free_bytes(saturating_sum(usage.free_bytes(), free));
  }
  return usage;
}

bool holds_no_data(const pb::ClusterMap& map, const Reports& reports) {
  const auto is_silent = [&reports](const Target& target) {
    return !reports.contains(NodeId{target.node()}) && target.duty() != pb::ClusterMap::RETIRED;
  };
  return sum_usage(map, reports).used_bytes() == 0 &&
         std::ranges::none_of(map.targets(), is_silent);
}

}  // namespace weft
