#include "meta/data/layout_match.h"

#include <set>

#include "common/layout/layout.h"

namespace weft::meta {
namespace {

using Extent = pb::Layout::Extent;

// Empty if one of the groups is lost, or not in the map.
std::vector<uint32_t> first_homes(const Extent& extent, const ClusterMap& map) {
  std::vector<uint32_t> homes;
  for (const uint32_t group : extent.groups()) {
    const pb::Copies* copies = map.copies_of(GroupId{group});
    if (copies == nullptr || map.is_lost(GroupId{group})) return {};
    homes.push_back(copies->homes(0));
  }
  return homes;
}

bool meets_wish(const Extent& extent, const pb::LayoutSpec::Extent& wish, const Extent& placed,
                const ClusterMap& map) {
  if (extent.end() != placed.end() || extent.stripe_size() != placed.stripe_size() ||
      extent.pool() != placed.pool()) {
    return false;
  }
  const std::vector<uint32_t> have = first_homes(extent, map);
  const std::vector<uint32_t> want = first_homes(placed, map);
  if (have.empty() || want.empty()) return false;
  if (!wish.targets().empty()) return have == want;
  if (wish.has_first_target() && have.front() != want.front()) return false;
  // Groups move, so two stripes may have come to share a target.
  if (std::set(have.begin(), have.end()).size() < want.size()) return false;
  // A target that is down is no reason to narrow a file that is on all of them.
  return have.size() == want.size() || wish.stripe_count() < 0;
}

}  // namespace

bool meets_wish(const pb::Layout& layout, const pb::LayoutSpec& wish, const pb::Layout& placed,
                const ClusterMap& map) {
  if (layout.extents_size() != placed.extents_size()) return false;
  const pb::LayoutSpec spec = wish.extents().empty() ? stock_layout() : wish;
  for (int i = 0; i < layout.extents_size(); ++i) {
    if (!meets_wish(layout.extents(i), spec.extents(i), placed.extents(i), map)) return false;
  }
  return true;
}

}  // namespace weft::meta
